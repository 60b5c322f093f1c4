package v1

import "time"

// Duration is a length of time such as "1h30m", or Never. It keeps the text as written, because a NodeClaim's
// spec is immutable as text: 720h must not come back as 720h0m0s.
type Duration string

// Never is the Duration of something that does not happen.
const Never Duration = "Never"

// Get returns the length of time. It returns false if the duration is unset, Never or not valid.
func (d Duration) Get() (time.Duration, bool) {
	parsed, err := time.ParseDuration(string(d))
	return parsed, err == nil
}
