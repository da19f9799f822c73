// Package kube is reapctl's side of Kubernetes: the requests that the agent and
// the chart's steps make to the API server, and the commands that work on a
// whole cluster. It knows nothing of Linux, so that it builds for macOS too.
package kube

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/reapshim/reapshim/internal/version"
)

// unattendedTimeout bounds a request of the agent or of the chart's steps, where
// nobody can press Ctrl-C. It includes the time that a login plugin takes.
const unattendedTimeout = time.Minute

// Client talks to one API server.
//
// It uses client-go's REST client with a scheme of three API groups. Each of
// client-go's generated clients would compile and link every group there is.
type Client struct {
	config   *rest.Config
	core     *rest.RESTClient
	metadata metadata.Interface
	// parameters encodes the options of a request.
	parameters runtime.ParameterCodec
}

// Connect uses the named kubeconfig file, or with an empty name the service
// account of the pod that we run in. It never looks for other credentials.
func Connect(kubeconfig string) (*Client, error) {
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Timeout = unattendedTimeout
	return newClient(config)
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("no cluster credentials: give --kubeconfig, or run in a pod with a service account (%w)", err)
		}
		return config, nil
	}
	// The deferred loader would fall back on the service account if the file is empty.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("read kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

func newClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, coordinationv1.AddToScheme, batchv1.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = "reapctl/" + version.String()
	// The default of 5 requests a second would take minutes to find the owners in a
	// large cluster. A busy API server still slows us down, with 429.
	config.QPS = -1

	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, parameters: runtime.NewParameterCodec(scheme)}
	c.core, err = rest.RESTClientForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfigAndClient(config, transport)
	if err != nil {
		return nil, err
	}
	return c, nil
}
