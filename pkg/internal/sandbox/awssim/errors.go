package awssim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
)

// apiError is an error as AWS reports it.
type apiError struct {
	code, message string
	status        int
}

func (e *apiError) Error() string { return e.code + ": " + e.message }

var statusByCode = map[string]int{
	"DryRunOperation":           http.StatusPreconditionFailed,
	"UnauthorizedOperation":     http.StatusForbidden,
	"AccessDenied":              http.StatusForbidden,
	"AuthFailure":               http.StatusUnauthorized,
	"RequestLimitExceeded":      http.StatusServiceUnavailable,
	"ServiceUnavailable":        http.StatusServiceUnavailable,
	"Unavailable":               http.StatusServiceUnavailable,
	"InternalError":             http.StatusInternalServerError,
	"InternalFailure":           http.StatusInternalServerError,
	"NoSuchEntity":              http.StatusNotFound,
	"ResourceNotFoundException": http.StatusNotFound,
	"EntityAlreadyExists":       http.StatusConflict,
	"DeleteConflict":            http.StatusConflict,
	"LimitExceeded":             http.StatusConflict,
}

func fail(code, format string, args ...any) *apiError {
	return &apiError{code, fmt.Sprintf(format, args...), cmp.Or(statusByCode[code], http.StatusBadRequest)}
}

func asAPIError(err error) *apiError {
	if api, ok := errors.AsType[*apiError](err); ok {
		return api
	}
	return fail("ValidationException", "%v", err)
}

var errDryRun = fail("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
