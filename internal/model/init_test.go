package model

import (
	"encoding/json"
	"strings"
	"testing"
)

const recordFormat1 = `{"version":1,"init":{"injected":true,"reason":"injected","detail":"why"},"configError":"what"}`

func TestBundleRecordKeepsFormat1(t *testing.T) {
	record, err := ParseBundleRecord([]byte(recordFormat1))
	if want := (BundleRecord{1, InitDecision{true, "injected", "why"}, "what"}); err != nil || record != want {
		t.Fatalf("got %+v, %v", record, err)
	}
	if again, _ := json.Marshal(record); string(again) != recordFormat1 {
		t.Errorf("it is written as %s", again)
	}
}

func TestBundleRecordOfAnotherFormatIsRefused(t *testing.T) {
	for data, want := range map[string]string{
		`{"version":2,"init":{"injected":true}}`: "format 2, which needs a newer reapctl",
		`{"init":"yes","version":3}`:             "format 3, which needs a newer reapctl",
		`{"init":{"injected":true}}`:             "no format version",
		recordFormat1[:30]:                       "decode reapshim.json",
	} {
		if record, err := ParseBundleRecord([]byte(data)); record != (BundleRecord{}) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %+v, %v", data, record, err)
		}
	}
}
