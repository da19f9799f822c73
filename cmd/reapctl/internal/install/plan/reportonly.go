package plan

import (
	"fmt"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/install/tomltext"
	"github.com/reapshim/reapshim/runtime/settings"
)

const (
	reportOnlyLine  = "report-only = true # added by reapctl install --report-only\n"
	createdSettings = "# Created by reapctl install. Your own settings may go below.\n"
)

// ReportOnly returns reapshim's own config file with or without the line that
// --report-only stands for. Nil stands for no file. A report-only that the user
// wrote is theirs, and stays.
func ReportOnly(file *string, on bool) (*string, error) {
	text := createdSettings
	if file != nil {
		text = *file
	}
	rest, had := tomltext.Remove(text, reportOnlyLine)
	if !on {
		switch {
		case file == nil || !had:
			return file, nil
		case rest == createdSettings:
			return nil, nil
		}
		return &rest, nil
	}

	config, err := settings.Parse([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.DefaultPath, err)
	}
	if config.ReportOnly() {
		return file, nil
	}
	text = tomltext.Prepend(text, reportOnlyLine)
	if _, err := settings.Parse([]byte(text)); err != nil {
		return nil, refuse("%s sets report-only itself: change it there, or remove that line", settings.DefaultPath)
	}
	return &text, nil
}

// HasReportOnly reports whether the file has the line that ReportOnly adds.
func HasReportOnly(file *string) bool {
	without, _ := ReportOnly(file, false)
	return !Same(file, without)
}
