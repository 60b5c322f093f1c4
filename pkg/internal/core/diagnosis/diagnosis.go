package diagnosis

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// provisionerPatience is how long a provisioner may take to notice a claim.
const provisionerPatience = 30 * time.Second

// SignOfLife is how long a volume that a provisioner has made shows that it is there.
const SignOfLife = 10 * time.Minute

// Failure is what is wrong with one volume.
type Failure struct {
	Kind
	// Subject is the claim, as "PersistentVolumeClaim namespace/name", or else the volume or the pod.
	Subject string `json:"subject"`
	// Message is the text that was recognised, as it was written.
	Message string `json:"message"`
}

// Objects are what a diagnosis reads.
type Objects struct {
	Events      []*corev1.Event
	Claims      []*corev1.PersistentVolumeClaim
	Volumes     []*corev1.PersistentVolume
	Attachments []*storagev1.VolumeAttachment
	// Now is zero for files. The events' own times then say how long a wait has been.
	Now time.Time
}

// Evidence is Objects, indexed.
type Evidence struct {
	now time.Time
	// events are oldest first.
	events      map[reference][]*corev1.Event
	claims      map[types.NamespacedName]*corev1.PersistentVolumeClaim
	volumes     map[string]*corev1.PersistentVolume
	attachments map[placement]*storagev1.VolumeAttachment
	// worked is when each provisioner last made a volume or took up a claim.
	worked map[string]time.Time
}

type reference struct{ kind, namespace, name string }

type placement struct{ volume, node string }

// NewEvidence indexes the objects.
func NewEvidence(o Objects) *Evidence {
	e := &Evidence{
		now: o.Now, events: map[reference][]*corev1.Event{}, claims: map[types.NamespacedName]*corev1.PersistentVolumeClaim{},
		volumes: map[string]*corev1.PersistentVolume{}, attachments: map[placement]*storagev1.VolumeAttachment{},
		worked: map[string]time.Time{},
	}
	oldestFirst := func(a, b *corev1.Event) int {
		return cmp.Or(lastSeen(a).Compare(lastSeen(b)), strings.Compare(a.Name, b.Name))
	}
	for _, event := range slices.SortedFunc(slices.Values(o.Events), oldestFirst) {
		about := reference{event.InvolvedObject.Kind, cmp.Or(event.InvolvedObject.Namespace, event.Namespace), event.InvolvedObject.Name}
		e.events[about] = append(e.events[about], event)
	}
	for _, claim := range o.Claims {
		e.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	for _, volume := range o.Volumes {
		e.volumes[volume.Name] = volume
		e.noteWork(volume.Annotations[volumehelper.AnnDynamicallyProvisioned], volume.CreationTimestamp.Time)
	}
	for _, event := range o.Events {
		if event.Reason == "Provisioning" || event.Reason == "ProvisioningFailed" {
			// An external provisioner signs as its name, its host and a UUID, with underscores between.
			provisioner, _, _ := strings.Cut(event.Source.Component, "_")
			e.noteWork(provisioner, lastSeen(event))
		}
	}
	for _, attachment := range o.Attachments {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil {
			e.attachments[placement{*name, attachment.Spec.NodeName}] = attachment
		}
	}
	return e
}

func (e *Evidence) noteWork(provisioner string, at time.Time) {
	if provisioner != "" && at.After(e.worked[provisioner]) {
		e.worked[provisioner] = at
	}
}

func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
}

// EventsOf returns an object's events, oldest first, without those of an earlier object of its name.
func (e *Evidence) EventsOf(kind string, object metav1.Object) []*corev1.Event {
	return slices.DeleteFunc(slices.Clone(e.events[reference{kind, object.GetNamespace(), object.GetName()}]), func(event *corev1.Event) bool {
		return event.InvolvedObject.UID != "" && object.GetUID() != "" && event.InvolvedObject.UID != object.GetUID()
	})
}

// Claim returns a claim, or nil.
func (e *Evidence) Claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return e.claims[types.NamespacedName{Namespace: namespace, Name: name}]
}

// Volume returns a volume, or nil.
func (e *Evidence) Volume(name string) *corev1.PersistentVolume { return e.volumes[name] }

// ClaimNames lists the claims of a pod, those of its ephemeral volumes included.
func ClaimNames(pod *corev1.Pod) (names []string) {
	for i, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil && !slices.Contains(names, v.PersistentVolumeClaim.ClaimName) {
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			names = append(names, ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i]))
		}
	}
	return names
}

func (e *Evidence) claimsOf(pod *corev1.Pod) (claims []*corev1.PersistentVolumeClaim) {
	for _, name := range ClaimNames(pod) {
		if claim := e.Claim(pod.Namespace, name); claim != nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

func subjectOf(claim *corev1.PersistentVolumeClaim) string {
	return "PersistentVolumeClaim " + claim.Namespace + "/" + claim.Name
}

// Waits reports whether a pod may still be held up by a volume. The kubelet makes the sandbox only once all are mounted.
func Waits(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && cmp.Or(pod.Status.Phase, corev1.PodPending) == corev1.PodPending &&
		!slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
		}) || pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == attachLimitRejection
}

// attachLimitRejection is the reason with which a kubelet fails a pod whose volume found no slot.
const attachLimitRejection = "VolumeAttachmentLimitExceeded"

// Of returns the failures that hold a pod up now, one for each volume at most.
func (e *Evidence) Of(pod *corev1.Pod) (failures []Failure) {
	switch {
	case !Waits(pod):
		return nil
	case pod.Status.Phase == corev1.PodFailed:
		return []Failure{{recognise(attach, "", attachLimitRejection), "Pod " + pod.Namespace + "/" + pod.Name, cmp.Or(pod.Status.Message, attachLimitRejection)}}
	case pod.Spec.NodeName != "":
		return e.onNode(pod)
	}
	if stuck := e.Fargate(pod); stuck != nil {
		return []Failure{stuck.Failure}
	}
	for _, claim := range e.claimsOf(pod) {
		if failure := e.ofClaim(claim); failure != nil {
			failures = append(failures, *failure)
		}
	}
	return failures
}

func (e *Evidence) ofClaim(claim *corev1.PersistentVolumeClaim) *Failure {
	if claim.Spec.VolumeName != "" {
		return nil
	}
	var failure *Failure
	var asked *corev1.Event
	answered := false
	for _, event := range e.EventsOf("PersistentVolumeClaim", claim) {
		switch event.Reason {
		case "ProvisioningFailed":
			failure = &Failure{recognise(provision, "", event.Message), subjectOf(claim), event.Message}
		case "ProvisioningSucceeded":
			failure, answered = nil, true
		case "Provisioning":
			answered = true
		case "ExternalProvisioning":
			asked = event
		}
	}
	if failure == nil && asked != nil && !answered {
		since, now := cmp.Or(asked.FirstTimestamp.Time, lastSeen(asked)), cmp.Or(e.now, lastSeen(asked))
		// One that is at work on other claims is only slow to reach this one.
		provisioner := cmp.Or(claim.Annotations[volumehelper.AnnStorageProvisioner], claim.Annotations[volumehelper.AnnBetaStorageProvisioner])
		if now.Sub(since) >= provisionerPatience && now.Sub(e.worked[provisioner]) > SignOfLife {
			return &Failure{provisionerMissing, subjectOf(claim), asked.Message}
		}
	}
	return failure
}

var (
	volumeInMessage = regexp.MustCompile(`for volume "([^"]+)"`)
	// Old clusters gave attach failures the reason FailedMount, so the message decides.
	aboutAttaching = regexp.MustCompile(`AttachVolume\.|Multi-Attach|Waiting for detach|Failed to attach volume`)
)

// phaseOf returns zero for an event that tells of no failure of a volume.
func phaseOf(event *corev1.Event) phase {
	switch event.Reason {
	case "FailedAttachVolume":
		return attach
	case "FailedMount", "FailedMapVolume", "VolumePermissionChangeInProgress":
		if aboutAttaching.MatchString(event.Message) {
			return attach
		}
		return mount
	}
	return 0
}

// onNode takes the last word on each volume. A VolumeAttachment is always newer than the events about it.
func (e *Evidence) onNode(pod *corev1.Pod) []Failure {
	claims := map[string]*corev1.PersistentVolumeClaim{}
	for _, claim := range e.claimsOf(pod) {
		claims[claim.Spec.VolumeName] = claim
	}
	delete(claims, "")
	failure := func(during phase, volume, message string) Failure {
		subject := "Pod " + pod.Namespace + "/" + pod.Name
		if claim := claims[volume]; claim != nil {
			subject = subjectOf(claim)
		} else if volume != "" {
			subject = "volume " + volume
		}
		return Failure{recognise(during, e.driverOf(volume), message), subject, message}
	}
	byVolume := map[string]Failure{}
	var summed string
	for _, event := range e.EventsOf("Pod", pod) {
		during, volume := phaseOf(event), ""
		if match := volumeInMessage.FindStringSubmatch(event.Message); match != nil {
			volume = match[1]
		}
		attachment := e.attachments[placement{volume, pod.Spec.NodeName}]
		switch {
		case during == 0, during == attach && attachment != nil && attachment.Status.Attached:
		case summary.MatchString(event.Message):
			summed = event.Message
		default:
			byVolume[volume] = failure(during, volume, event.Message)
		}
	}
	for volume := range claims {
		if a := e.attachments[placement{volume, pod.Spec.NodeName}]; a != nil && !a.Status.Attached && a.Status.AttachError != nil {
			byVolume[volume] = failure(attach, volume, a.Status.AttachError.Message)
		}
	}
	if len(byVolume) == 0 && summed != "" {
		return []Failure{{unknown, "Pod " + pod.Namespace + "/" + pod.Name, summed}}
	}
	return slices.SortedFunc(maps.Values(byVolume), func(a, b Failure) int { return strings.Compare(a.Subject, b.Subject) })
}

func (e *Evidence) driverOf(volume string) string {
	if pv := e.volumes[volume]; pv != nil && pv.Spec.CSI != nil {
		return pv.Spec.CSI.Driver
	}
	return ""
}

// Concerns reports whether a diagnosis would read the event.
func Concerns(event *corev1.Event) bool {
	return phaseOf(event) != 0 || strings.Contains(event.Reason, "Provisioning") || strings.Contains(event.Message, fargateRefusal)
}
