// Package install holds reapctl's install, uninstall and doctor.
//
// To follow a run, read installer.go (find the node), steps.go (decide, with the
// pure package plan), converge.go (record, write, restart, verify),
// rollback.go with restore.go, and run.go (what each command makes of that).
package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/exitcode"
	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/shimname"
)

// options holds the flags of all three commands.
type options struct {
	address, config, unit, binDir, output string

	dryRun, noRestart bool
	timeout           time.Duration

	makeDefault, reportOnly bool
	init, initGiven         bool
	shim                    string

	progress io.Writer
}

// Commands returns install, uninstall and doctor. They take --address from
// their parent.
func Commands() []*cobra.Command {
	return []*cobra.Command{installCommand(), uninstallCommand(), doctorCommand()}
}

func installCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade reapshim on this node",
		Long: `Install the shim, add the handler "reap" to containerd, k3s or rke2, restart it,
and check the result. A change that fails is rolled back. Pods keep running,
except for kube-proxy on rke2, which rke2 recreates at every restart.

With --default, a pod that has no RuntimeClass keeps its own PID 1, and its
zombies are collected. --init gives such pods reapshim's init too.

The flags say all that is wanted: a run without --default, --init or
--report-only turns them off again. Only a node that was made the default before
--init existed keeps the init, until a run says --init=false.`,
		Example: "  reapctl install --default --dry-run\n  reapctl install --default --report-only",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.initGiven = cmd.Flags().Changed("init")
			if o.init && !o.makeDefault {
				return exitcode.With(exitcode.Usage, errors.New("--init needs --default: pods with runtimeClassName: reap get the init without it"))
			}
			return change(cmd, o, (*installer).install, (*result).afterInstall)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.makeDefault, "default", false, "also run pods that have no RuntimeClass, static pods included")
	flags.BoolVar(&o.init, "init", false, "with --default, make reapshim's init PID 1 in those pods too")
	flags.BoolVar(&o.reportOnly, "report-only", false, "collect nothing, and report what would have been collected")
	flags.StringVar(&o.shim, "shim", "", "the `file` to install (default: "+shimname.Binary+" beside reapctl, or on PATH)")
	o.addChangeFlags(cmd)
	return cmd
}

func uninstallCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove what install added to this node",
		Long: `Remove what install added, and keep every other edit. What running pods still
need stays, and is named; run this again once they have been recreated.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return change(cmd, o, (*installer).uninstall, (*result).afterUninstall)
		},
	}
	o.addChangeFlags(cmd)
	return cmd
}

func (o *options) addChangeFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&o.dryRun, "dry-run", false, "show the changes as a diff, and make none")
	flags.BoolVar(&o.noRestart, "no-restart", false, "write the files only; restart containerd yourself, then run this again")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long a restart may take before it is rolled back")
	o.addNodeFlags(cmd)
}

func (o *options) addNodeFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&o.config, "config", "", "containerd's config `file` (default: the one that it runs with)")
	flags.StringVar(&o.unit, "unit", "", "the systemd `unit` to restart (default: the one that containerd runs in)")
	flags.StringVar(&o.binDir, "bin-dir", "", "the `directory` that the shim is installed in (default: as before, or "+defaultBinDir+", or on k3s and rke2 DATA-DIR/data/reapshim/bin)")
	flags.StringVarP(&o.output, "output", "o", "text", "text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
}

func (o *options) complete(cmd *cobra.Command) (err error) {
	if o.output != "text" && o.output != "json" {
		return exitcode.With(exitcode.Usage, fmt.Errorf("--output %q is not allowed: use text or json", o.output))
	}
	if cmd.Flags().Changed("timeout") && o.timeout <= 0 {
		return exitcode.With(exitcode.Usage, errors.New("--timeout must be more than zero"))
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("%s needs root, to reach containerd and its config: run it with sudo", cmd.Name())
	}
	for _, path := range []*string{&o.config, &o.binDir} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	o.progress = cmd.ErrOrStderr()
	o.address, err = cmd.Flags().GetString("address")
	return err
}

// change runs install or uninstall.
func change(cmd *cobra.Command, o options, run func(*installer, context.Context, *result) error, describe func(*result, *installer) string) error {
	if err := o.complete(cmd); err != nil {
		return err
	}
	if !o.dryRun {
		release, err := host.Lock(host.InstallLock)
		if err != nil {
			return err
		}
		defer release()
	}
	// The restart may take away our terminal or our reader, and a first Ctrl-C
	// should not stop us between the restart and the rollback.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	ctx := context.WithoutCancel(cmd.Context())

	in, err := newInstaller(o)
	if err != nil {
		return err
	}
	r := newResult()
	if err := run(in, ctx, r); err != nil {
		if o.dryRun && o.output == "text" {
			_ = o.print(cmd, r, r.preview(in))
		}
		return err
	}
	return o.print(cmd, r, describe(r, in))
}

func (o *options) print(cmd *cobra.Command, value any, text string) error {
	if o.output == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}
