package node

import (
	"cmp"
	"os"
	"slices"
	"time"
)

// BundleCache lists the same node again and again. It reads a bundle anew only while
// its directory changes. It is not safe for concurrent use.
type BundleCache struct {
	read map[string]cached // by directory
}

type cached struct {
	Bundle
	found    bool
	modified time.Time
	settled  bool
}

// List is like ListBundles.
func (c *BundleCache) List(tasks, namespace string) ([]Bundle, error) {
	dirs, err := BundleDirs(tasks, namespace)
	if err != nil {
		return nil, err
	}
	bundles := make([]Bundle, 0, len(dirs))
	read := make(map[string]cached, len(dirs))
	for _, dir := range dirs {
		info, err := os.Stat(dir)
		if err != nil {
			continue
		}
		entry := c.read[dir]
		if !entry.settled || !entry.modified.Equal(info.ModTime()) {
			// A file is created, which dates the directory, before it is written.
			entry.modified = info.ModTime()
			entry.settled = time.Since(info.ModTime()) > time.Second
			entry.Bundle, entry.found = ReadBundle(dir)
			entry.settled = entry.settled && entry.Err == nil
		}
		read[dir] = entry
		if entry.found {
			bundles = append(bundles, entry.Bundle)
		}
	}
	c.read = read
	slices.SortFunc(bundles, func(a, b Bundle) int {
		return cmp.Or(
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod.Namespace, b.Pod.Namespace),
			cmp.Compare(a.Pod.Name, b.Pod.Name), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return bundles, nil
}
