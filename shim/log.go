package shim

import (
	"context"

	"github.com/containerd/log"
)

// The rest of the project logs with log/slog. The shim uses containerd's logger,
// because containerd's shim framework gives that one its level, its format and
// the FIFO that leads to the daemon's log.

// logFields are the key=value pairs of a log line.
type logFields = log.Fields

func (c *container) logDebug(ctx context.Context, message string, fields logFields) {
	c.log(ctx, log.DebugLevel, message, fields)
}

func (c *container) logInfo(ctx context.Context, message string, fields logFields) {
	c.log(ctx, log.InfoLevel, message, fields)
}

func (c *container) logWarning(ctx context.Context, message string, fields logFields) {
	c.log(ctx, log.WarnLevel, message, fields)
}

// log writes a line such as `msg="reapshim: MESSAGE" container=ID key=value`.
func (c *container) log(ctx context.Context, level log.Level, message string, fields logFields) {
	log.G(ctx).WithField("container", c.id).WithFields(fields).Log(level, "reapshim: "+message)
}
