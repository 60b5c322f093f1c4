package resources

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Phrase words an amount together with its resource: "500m cpu", "1 attachment of ebs.csi.aws.com".
func Phrase(name corev1.ResourceName, amount int64) string {
	noun := string(name)
	if amount == 1 {
		noun = strings.Replace(noun, attachmentPrefix, "attachment of ", 1)
	}
	return Format(name, amount) + " " + noun
}
