package model

import (
	"encoding/json"
	"fmt"
)

// InitReason is a stable code for an InitDecision. Package inject has the codes,
// and docs/reference/init.md lists them.
type InitReason string

// InitDecision says whether our init is a container's PID 1, and why.
type InitDecision struct {
	Injected bool       `json:"injected"`
	Reason   InitReason `json:"reason"`
	Detail   string     `json:"detail"`
}

// The name and the format version of the file that holds a BundleRecord.
const (
	BundleRecordName    = "reapshim.json"
	BundleRecordVersion = 1
)

// BundleRecord is what the shim writes into a container's bundle. reapctl knows
// our containers by it, and falls back on it when the shim does not answer.
type BundleRecord struct {
	Version     int          `json:"version"`
	Init        InitDecision `json:"init"`
	ConfigError string       `json:"configError,omitempty"`
}

// ParseBundleRecord refuses a format that this release does not know, because
// its fields may mean something else.
func ParseBundleRecord(data []byte) (BundleRecord, error) {
	var record BundleRecord
	// A field of the wrong type does not keep the version from being decoded.
	switch err := json.Unmarshal(data, &record); {
	case record.Version > BundleRecordVersion:
		return BundleRecord{}, fmt.Errorf("%s has format %d, which needs a newer reapctl", BundleRecordName, record.Version)
	case err != nil:
		return BundleRecord{}, fmt.Errorf("decode %s: %w", BundleRecordName, err)
	case record.Version < 1:
		return BundleRecord{}, fmt.Errorf("%s names no format version", BundleRecordName)
	}
	return record, nil
}
