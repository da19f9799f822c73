package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/reapshim/reapshim/internal/clock"
)

// A debug pod must go even if we are killed or cut off. So its shell ends once our
// heartbeats stop, and it belongs to a Job, which the cluster deletes with the pod
// when it has ended. The Job's deadline covers a pod that never starts.

const (
	debugContainer = "debug"
	debugDir       = "/reapshim"
	heartbeatFile  = debugDir + "/heartbeat"

	// maxSilence is how long the pod outlives our last heartbeat.
	maxSilence = 30 * time.Second
	// keptAfterEnd leaves us the time to read why a pod has failed.
	keptAfterEnd = 10 * time.Second
	// debugLifetime bounds a debug pod's life, whatever happens.
	debugLifetime = 15 * time.Minute
	// startPatience is for pulling the image and starting the pod.
	startPatience = 2 * time.Minute
	startPoll     = 250 * time.Millisecond
)

// watchdog is the pod's main process. $1 is the heartbeat's file, and $2 the
// seconds of silence that end it.
const watchdog = `silent=0
while [ "$silent" -lt "$2" ]; do
	sleep 1 || exit
	silent=$((silent + 1))
	if [ -s "$1" ]; then
		: >"$1"
		silent=0
	fi
done`

func debugJob(name, node string, d debugOptions, lifetime time.Duration) *batchv1.Job {
	labels := map[string]string{
		"app.kubernetes.io/name":     pluginName,
		"app.kubernetes.io/instance": name,
		// A service mesh's sidecar would keep the Job from ending.
		"sidecar.istio.io/inject": "false",
	}
	none := resource.MustParse("0")
	container := corev1.Container{
		Name:            debugContainer,
		Image:           d.image,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"sh", "-c", watchdog, "sh", heartbeatFile, strconv.Itoa(int(maxSilence.Seconds()))},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)},
		// It requests nothing, so that it fits on a node that is full.
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: none, corev1.ResourceMemory: none},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("512Mi")},
		},
		VolumeMounts:             []corev1.VolumeMount{{Name: "program", MountPath: debugDir}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	// Memory still works on a node whose disk is full, or is mounted noexec.
	inMemory := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: d.namespace, Labels: labels},
		Spec: batchv1.JobSpec{
			BackoffLimit:            new(int32(0)),
			ActiveDeadlineSeconds:   new(int64(lifetime.Seconds())),
			TTLSecondsAfterFinished: new(int32(keptAfterEnd.Seconds())),
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: map[string]string{"linkerd.io/inject": "disabled"}},
				Spec: corev1.PodSpec{
					NodeName:                      node,
					OS:                            &corev1.PodOS{Name: corev1.Linux},
					HostPID:                       true,
					RestartPolicy:                 corev1.RestartPolicyNever,
					TerminationGracePeriodSeconds: new(int64(1)),
					AutomountServiceAccountToken:  new(false),
					EnableServiceLinks:            new(false),
					Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
					Containers:                    []corev1.Container{container},
					Volumes:                       []corev1.Volume{{Name: "program", VolumeSource: inMemory}},
				},
			},
		},
	}
}

func jobs(request *rest.Request, namespace string) *rest.Request {
	return request.AbsPath("/apis/batch/v1/namespaces", namespace, "jobs")
}

// tryPod asks whether a Job's pod would be let in. Without that, a refusal would
// reach only the Job's controller.
func (c *Client) tryPod(ctx context.Context, job *batchv1.Job) error {
	pod := &corev1.Pod{ObjectMeta: job.Spec.Template.ObjectMeta, Spec: job.Spec.Template.Spec}
	pod.Name = job.Name
	return c.core.Post().Namespace(job.Namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).Body(pod).Do(ctx).Error()
}

func (c *Client) createJob(ctx context.Context, job *batchv1.Job) (types.UID, error) {
	job.TypeMeta = metav1.TypeMeta{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job"}
	body, err := json.Marshal(job)
	if err != nil {
		return "", err
	}
	var created batchv1.Job
	err = jobs(c.core.Post(), job.Namespace).SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Into(&created)
	return created.UID, err
}

// deleteJob also deletes the pod, which a Job by default leaves behind.
func (c *Client) deleteJob(ctx context.Context, job *batchv1.Job) error {
	err := jobs(c.core.Delete(), job.Namespace).Suffix(job.Name).
		Param("propagationPolicy", string(metav1.DeletePropagationBackground)).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// whyRefused says what to do about a pod or a Job that the API server has refused.
func whyRefused(err error, namespace string) error {
	switch {
	case strings.Contains(err.Error(), "violates PodSecurity"):
		// The rest of the message lists all that makes the pod privileged.
		level, _, _ := strings.Cut(err.Error()[strings.Index(err.Error(), "PodSecurity"):], ": ")
		return fmt.Errorf("the namespace %s allows no privileged pod (%s): give --debug-namespace with one that has the label pod-security.kubernetes.io/enforce=privileged", namespace, level)
	case apierrors.IsNotFound(err):
		return fmt.Errorf("there is no namespace %s for the debug pod: give another --debug-namespace", namespace)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the namespace %s refuses the debug pod; %s, or give another --debug-namespace: %w", namespace, debugRights, err)
	}
	return fmt.Errorf("create the debug pod in the namespace %s: %w", namespace, err)
}

// awaitPod returns the name of a Job's pod once it runs.
func (c *Client) awaitPod(ctx context.Context, job *batchv1.Job) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, fmt.Errorf("the debug pod has not started within %v", startPatience))
	defer cancel()
	state := "the Job has made no pod"
	options := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&metav1.LabelSelector{MatchLabels: job.Labels})}
	for ctx.Err() == nil {
		var pod *corev1.Pod
		err := c.eachPod(ctx, job.Namespace, options, func(p *corev1.Pod) {
			if metav1.IsControlledBy(p, job) {
				pod = p
			}
		})
		switch {
		case apierrors.IsForbidden(err):
			return "", whyRefused(err, job.Namespace)
		case err != nil && ctx.Err() == nil:
			state = err.Error()
		case err != nil:
		case pod == nil:
			if warning := c.lastWarning(ctx, job); warning != "" {
				return "", whyRefused(errors.New(warning), job.Namespace)
			}
		default:
			running, err := progressOf(pod)
			if running || err != nil {
				return pod.Name, err
			}
			state = cmp.Or(c.lastWarning(ctx, pod), "the node may be down, or still be pulling the image")
		}
		clock.Sleep(ctx, startPoll)
	}
	return "", fmt.Errorf("%w (%s)", context.Cause(ctx), state)
}

// imageProblems are the reasons that a kubelet gives for an image that it cannot get.
var imageProblems = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"}

// progressOf reports whether a debug pod runs, or says why it never will.
func progressOf(pod *corev1.Pod) (running bool, _ error) {
	const otherImage = "give --debug-image with an image that has a shell, and that the node has or can pull"
	for _, c := range pod.Status.ContainerStatuses {
		waiting := c.State.Waiting
		ended := c.State.Terminated
		switch {
		case c.Name != debugContainer:
		case c.State.Running != nil:
			return true, nil
		case waiting != nil && slices.Contains(imageProblems, waiting.Reason):
			return false, fmt.Errorf("the node cannot get the image %s: %s (%s: %s)", c.Image, otherImage, waiting.Reason, waiting.Message)
		case waiting != nil && strings.HasSuffix(waiting.Reason, "Error"):
			return false, fmt.Errorf("the debug pod cannot start: %s (%s: %s)", otherImage, waiting.Reason, waiting.Message)
		case ended != nil && pod.Status.Reason == "":
			return false, fmt.Errorf("the debug pod's shell did not run: %s (%s: %s)", otherImage, ended.Reason, strings.TrimSpace(ended.Message))
		}
	}
	if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return false, fmt.Errorf("the node refuses the debug pod (%s: %s)", pod.Status.Reason, pod.Status.Message)
	}
	return false, nil
}

// lastWarning returns the newest warning among an object's events, if we may read them.
func (c *Client) lastWarning(ctx context.Context, object metav1.Object) string {
	var events corev1.EventList
	err := c.core.Get().Namespace(object.GetNamespace()).Resource("events").
		Param("fieldSelector", "type=Warning,involvedObject.uid="+string(object.GetUID())).Do(ctx).Into(&events)
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
