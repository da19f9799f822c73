package nodeconfig

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/host"
	"github.com/reapshim/reapshim/internal/clock"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	valuesName = "values.json"

	lookEvery = time.Second
	// A file that is being saved is missing or cut short for a moment, and may then
	// lack a brake. So a reading counts only once it has stood for settleTime.
	settleTime = 300 * time.Millisecond
	// retryEvery is for what can change while no file does: a disk gets room, or
	// the last shim ends.
	retryEvery = 30 * time.Second
)

// values is what the chart puts into its ConfigMap. During an upgrade the pods of
// the earlier release read it too, so fields are only ever added.
type values struct {
	// Mode and Collect say what the newest pods are started with.
	Collect          bool   `json:"collect"`
	Mode             string `json:"mode"`
	NodeConfig       string `json:"nodeConfig"`
	HostUnits        string `json:"hostUnits"`
	ReportOnly       bool   `json:"reportOnly"`
	ReplaceNodeFiles bool   `json:"replaceNodeFiles"`
}

func (v values) checksum() string {
	return checksum(fmt.Sprintf("%q %q %q %t %t", v.Mode, v.NodeConfig, v.HostUnits, v.ReportOnly, v.ReplaceNodeFiles))
}

// content is what one reading of a file gave.
type content struct {
	exists        bool
	text, problem string
}

// pointer returns nil for a file that is missing.
func (c content) pointer() *string {
	if !c.exists {
		return nil
	}
	return &c.text
}

// reading is all that a step depends on. Readings can be compared.
type reading struct {
	values  values
	problem string // with the values
	files   [len(files)]content
}

func (s *step) read() (r reading) {
	data, err := s.values.ReadFile(valuesName)
	if err == nil {
		err = json.Unmarshal(data, &r.values)
	}
	if err != nil {
		r.problem = fmt.Sprintf("read the chart's values: %v", err)
	}
	for i, f := range files {
		r.files[i] = readContent(filepath.Join(s.dir, f.name))
	}
	return r
}

func readContent(path string) content {
	switch text, err := host.Read(path, host.MaxText); {
	case err != nil:
		return content{problem: err.Error()}
	case text != nil:
		return content{exists: true, text: *text}
	}
	return content{}
}

// settled returns a reading that has stood for settleTime.
func (s *step) settled(ctx context.Context) (reading, error) {
	for last := s.read(); clock.Sleep(ctx, settleTime); {
		now := s.read()
		if now == last {
			return now, nil
		}
		last = now
	}
	return reading{}, ctx.Err()
}

// once is for the init container: the settings are in place before the shim and
// the agent are.
func (s *step) once(ctx context.Context) error {
	r, err := s.settled(ctx)
	if err != nil {
		return err
	}
	return s.run(r)
}

// follow goes on after a refusal, because a brake may be the next thing to come.
func (s *step) follow(ctx context.Context) {
	var last reading
	var lastRun time.Time
	for ; ctx.Err() == nil; clock.Sleep(ctx, lookEvery) {
		if time.Since(lastRun) < retryEvery && s.read() == last {
			continue
		}
		r, err := s.settled(ctx)
		if err != nil {
			return
		}
		last = r
		lastRun = time.Now()
		if err := s.run(r); err != nil {
			s.say(outcome, "The values are not in force, and the agent collects nothing: %v", err)
		} else {
			s.say(outcome, "%s", s.inForce(r.values))
		}
	}
}

// inForce reads back what holds, since an operator takes this line for proof of a brake.
func (s *step) inForce(v values) string {
	config, err := settings.Load(filepath.Join(s.dir, configName))
	if s.mode == modeAgent {
		text, _ := s.etc.ReadFile(filepath.Join(filepath.Base(s.dir), configName)) // it may be missing
		config, err = settings.Parse(text)
	}
	state := "no brake"
	switch {
	case err != nil:
		state = "a broken file, so nothing is collected"
	case config.Disabled():
		state = "disabled"
	case config.ReportOnly() && config.RulesLiftReportOnly():
		state = "report-only, except where a rule says otherwise"
	case config.ReportOnly():
		state = "report-only"
	}
	if s.mode == modeUninstall || s.mode == modeInstall && v.Mode != modeInstall {
		state += ". The chart is leaving this node, and no longer writes nodeConfig or hostUnits"
	}
	return "In force: " + state + "."
}
