package settings

import "slices"

// RulesLiftReportOnly reports whether a rule says report-only = false, which wins
// over the top of the file.
func (c *Config) RulesLiftReportOnly() bool {
	return slices.ContainsFunc(c.rules, func(r rule) bool { return isOff(r.reportOnly) })
}
