package awssim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxRequestBytes = 4 << 20

// Call is one request that the Sim has answered. Each of the SDK's attempts is one.
type Call struct {
	At      time.Time
	Service string // "ec2", "ssm", "eks", "iam", "sts", "pricing" or "sqs"
	Action  string // such as "CreateFleet"
	// Write is true if the action changes something, whether or not this call did. A dry run is no write.
	Write bool
	// Code and Message are those of the error, if there was one.
	Code, Message string
}

// Calls returns the calls so far, oldest first: those of the given actions, or all.
func (s *Sim) Calls(actions ...string) []Call {
	return s.callsWhere(func(c Call) bool { return len(actions) == 0 || slices.Contains(actions, c.Action) })
}

// Writes returns the calls that tried to change something. Receiving from the queue is one: it hides the messages.
func (s *Sim) Writes() []Call { return s.callsWhere(func(c Call) bool { return c.Write }) }

// Denied returns the calls that the IAM policy refused, in whole or in part.
func (s *Sim) Denied() []Call {
	return s.callsWhere(func(c Call) bool {
		return c.Code == "UnauthorizedOperation" || strings.HasPrefix(c.Code, "AccessDenied")
	})
}

func (s *Sim) callsWhere(keep func(Call) bool) []Call {
	defer s.lock()()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return !keep(c) })
}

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

// request is a call, before its parameters are decoded.
type request struct {
	service, action, region string
	form                    url.Values // of the query protocols
	body                    []byte
	path                    string
}

func (r request) dryRun() bool { return r.form.Get("DryRun") == "true" }

func (r request) write() bool {
	reads := func(prefix string) bool { return strings.HasPrefix(r.action, prefix) }
	return !r.dryRun() && !slices.ContainsFunc([]string{"Describe", "Get", "List"}, reads)
}

// The signature is not checked, but its scope tells which service and region the client meant.
var credentialScope = regexp.MustCompile(`Credential=[^/]+/\d{8}/([^/]+)/([^/]+)/aws4_request`)

func readRequest(w http.ResponseWriter, r *http.Request) (request, error) {
	scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil {
		return request{}, errors.New("the request is not signed")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil {
		return request{}, err
	}
	req := request{region: scope[1], service: scope[2], body: body, path: r.URL.Path}
	switch target := r.Header.Get("X-Amz-Target"); {
	case target != "":
		req.action = target[strings.LastIndex(target, ".")+1:]
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded"):
		req.form, err = url.ParseQuery(string(body))
		req.action = req.form.Get("Action")
	case r.Method == http.MethodGet && strings.HasPrefix(req.path, "/clusters/") && strings.Count(req.path, "/") == 2:
		req.action = "DescribeCluster"
	default:
		req.action = r.Method + " " + req.path
	}
	return req, err
}

// ServeHTTP answers one call to any of the simulated services.
func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	req, err := readRequest(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.awaitMessages(r.Context(), req)
	if r.Context().Err() != nil {
		return
	}
	rep := s.answer(req)
	if rep.hang {
		<-r.Context().Done()
		return
	}

	for name, value := range rep.header {
		w.Header().Set(name, value)
	}
	w.WriteHeader(rep.status)
	_, _ = w.Write(rep.body) // the client has gone, which is its own affair
}

type reply struct {
	status int
	header map[string]string
	body   []byte
	hang   bool
}

// answer encodes under the lock, as a result may point into the Sim's state.
func (s *Sim) answer(req request) reply {
	defer s.lock()()
	fault := s.faults.next(req)
	var result any
	var err error
	if fault == nil || fault.LoseReply {
		result, err = s.dispatch(req)
	}
	if fault != nil {
		err = fault.err(req)
	}
	call := Call{At: s.now, Service: req.service, Action: req.action, Write: req.write()}
	requestID := fmt.Sprintf("00000000-0000-4000-8000-%012x", len(s.calls))
	var rep reply
	if err == nil {
		rep = encodeResult(req, requestID, result)
		call.Code, call.Message = partialDenial(result)
	} else {
		api := asAPIError(err)
		rep = encodeError(req, requestID, api)
		call.Code, call.Message = api.code, api.message
	}
	s.calls = append(s.calls, call)
	rep.header["X-Amzn-Requestid"] = requestID
	rep.hang = fault != nil && fault.Hang
	return rep
}

func (s *Sim) dispatch(req request) (any, error) {
	if err := s.throttle(req); err != nil {
		return nil, err
	}
	if err := s.authorize(req); err != nil {
		return nil, err
	}
	handle, ok := actions[req.service+":"+req.action]
	if !ok {
		return nil, fail("InvalidAction", "The simulator does not serve %s:%s", req.service, req.action)
	}
	if req.dryRun() && strings.HasPrefix(req.action, "Describe") {
		return nil, errDryRun
	}
	return handle(s, req)
}

var errDryRun = fail("DryRunOperation", "Request would have succeeded, but DryRun flag is set.")

func encodeResult(req request, requestID string, result any) reply {
	shape, isXML := result.(xmlResult)
	if !isXML {
		return jsonReply(http.StatusOK, result)
	}
	w := &xmlWriter{}
	w.push(req.action + "Response")
	if req.service == "ec2" {
		w.text("requestId", requestID)
		shape.SerializeMembers(w)
	} else {
		w.push(req.action + "Result")
		shape.SerializeMembers(w)
		w.pop()
	}
	w.pop()
	return xmlReply(http.StatusOK, w)
}

func encodeError(req request, requestID string, err *apiError) reply {
	if req.form == nil {
		rep := jsonReply(err.status, map[string]string{"__type": err.code, "message": err.message})
		rep.header["X-Amzn-Errortype"] = err.code
		if err.code == "QueueDoesNotExist" {
			rep.header["X-Amzn-Query-Error"] = "AWS.SimpleQueueService.NonExistentQueue;Sender"
		}
		return rep
	}
	w := &xmlWriter{}
	if req.service == "ec2" {
		w.push("Response")
		w.text("RequestID", requestID)
		w.push("Errors")
	} else {
		w.push("ErrorResponse")
		w.text("RequestId", requestID)
	}
	w.push("Error")
	w.text("Code", err.code)
	w.text("Message", err.message)
	for len(w.open) > 0 {
		w.pop()
	}
	return xmlReply(err.status, w)
}

func xmlReply(status int, w *xmlWriter) reply {
	return reply{status: status, header: map[string]string{"Content-Type": "text/xml;charset=UTF-8"}, body: w.Bytes()}
}

func jsonReply(status int, value any) reply {
	return reply{status: status, header: map[string]string{"Content-Type": "application/json"}, body: toJSON(value)}
}

// toJSON is for the Sim's own maps and structs, which always encode.
func toJSON(value any) []byte {
	var b bytes.Buffer
	if err := json.NewEncoder(&b).Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSpace(b.Bytes())
}
