package rollout

import (
	"context"
	"fmt"

	"github.com/reapshim/reapshim/internal/clock"
)

// The turn is the right to restart a node's container runtime. It is kept in a
// Lease that is never renewed and never runs out: on k3s the restart takes the
// API server down with it, and a node that does not come back must stop the
// rollout rather than pass the same fault to the next one.

// mayTake decides whether node may take the turn from holder, which is empty
// when nobody has it.
func mayTake(node, holder string, holderExists bool) (ok bool, reason string) {
	switch {
	case holder == "":
		return true, "no other node is restarting"
	case holder == node:
		return true, "an earlier run on this node did not finish"
	case !holderExists:
		return true, fmt.Sprintf("node %s has left the cluster", holder)
	default:
		return false, fmt.Sprintf("node %s has not finished", holder)
	}
}

// takeTurn returns once this node holds the turn.
func (r *rollout) takeTurn(ctx context.Context) error {
	return r.poll(ctx, func() (string, error) {
		lease, err := r.api.Lease(ctx, r.namespace, r.lease)
		if err != nil {
			return "", err
		}
		exists := false
		if lease.Holder != "" {
			if _, exists, err = r.api.NodeReady(ctx, lease.Holder); err != nil {
				return "", err
			}
		}
		ok, reason := mayTake(r.node, lease.Holder, exists)
		if !ok {
			return reason + ". If it never will, free the turn with: kubectl -n " + r.namespace +
				" patch lease " + r.lease + ` -p '{"spec":{"holderIdentity":null}}'`, nil
		}
		if err := r.api.SetHolder(ctx, lease, r.node); err != nil {
			return "", err
		}
		fmt.Fprintf(r.log, "Taking the turn: %s.\n", reason)
		return "", nil
	})
}

// passTurn gives the turn up, if this node holds it.
func (r *rollout) passTurn(ctx context.Context) error {
	return r.poll(ctx, func() (string, error) {
		lease, err := r.api.Lease(ctx, r.namespace, r.lease)
		if err != nil || lease.Holder != r.node {
			return "", err
		}
		return "", r.api.SetHolder(ctx, lease, "")
	})
}

// poll repeats try until it has no error and nothing to wait for. No error is
// final: the API server may be the very thing that is restarting, and Helm
// gives no promise that the Lease and the roles exist before the pods do.
func (r *rollout) poll(ctx context.Context, try func() (waitingFor string, err error)) error {
	last := ""
	// Every node of a large cluster may be in this loop, so even the first pause is long.
	done := clock.Until(ctx, 9*r.pause, func() bool {
		if last != "" && !clock.Sleep(ctx, r.pause) {
			return false
		}
		reason, err := try()
		if err != nil {
			reason = err.Error()
		}
		if reason == "" {
			return true
		}
		if reason != last {
			fmt.Fprintf(r.log, "Waiting: %s\n", reason)
			last = reason
		}
		return false
	})
	if !done {
		return fmt.Errorf("stopped while waiting: %s", last)
	}
	return nil
}
