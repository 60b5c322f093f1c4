package controlplane

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"time"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, users: [` + ControllerUser + `]}
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// AuditEvent is one request as the API server recorded it. A watch appears when it starts and when it ends.
type AuditEvent struct {
	Verb, Stage, RequestURI  string
	User                     struct{ Username string }
	ObjectRef                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus           struct{ Code int }
	RequestReceivedTimestamp time.Time
}

// AuditEvents returns the requests recorded so far under Options.Audit.
func (cp *ControlPlane) AuditEvents() ([]AuditEvent, error) {
	data, err := os.ReadFile(cp.file(auditLog))
	if err != nil {
		return nil, fmt.Errorf("reading the audit log: %w", err)
	}
	var events []AuditEvent
	for line := range bytes.Lines(data) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		var event AuditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading the audit log: %w", err)
		}
		events = append(events, event)
	}
	return events, nil
}
