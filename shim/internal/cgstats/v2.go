package cgstats

import (
	"bytes"
	"errors"
	"math"
	"path"
	"strconv"

	v2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/runtime/census"
)

// groupV2 is a container's place in the unified hierarchy.
type groupV2 struct {
	dir       string
	pageSizes []string
}

func findV2(mount string, membership []byte, pattern *v2.Metrics) (g groupV2, err error) {
	for _, pages := range pattern.Hugetlb {
		g.pageSizes = append(g.pageSizes, pages.Pagesize)
	}
	for line := range lines(membership) {
		// A path with ".." lies outside our cgroup namespace.
		if name, ok := bytes.CutPrefix(line, []byte("0::")); ok && path.Clean("/"+string(name)) == string(name) {
			g.dir = path.Join(mount, string(name))
			return g, nil
		}
	}
	return g, errors.New("it is in no cgroup of the unified hierarchy")
}

// metrics follows Stat of upstream's cgroup2, to which a missing file is zero.
func (g groupV2) metrics(f *files) proto.Message {
	number := func(name string) uint64 {
		value, _ := f.number(g.dir, name, math.MaxUint64)
		return value
	}
	c := &v2.CPUStat{}
	m := &v2.MemoryStat{}
	e := &v2.MemoryEvents{}
	all := &v2.Metrics{
		Pids: &v2.PidsStat{Current: number("pids.current"), Limit: census.OperatorLimit(g.dir, number("pids.max"))},
		CPU:  c, Memory: m,
		Io:   &v2.IOStat{Usage: f.ioV2(g.dir), PSI: f.pressure(g.dir, "io.pressure")},
		Rdma: &v2.RdmaStat{Current: f.rdmaV2(g.dir, "rdma.current"), Limit: f.rdmaV2(g.dir, "rdma.max")},
	}
	if f.keyed(g.dir, "cpu.stat", []field{
		{"usage_usec", &c.UsageUsec}, {"user_usec", &c.UserUsec}, {"system_usec", &c.SystemUsec},
		{"nr_periods", &c.NrPeriods}, {"nr_throttled", &c.NrThrottled}, {"throttled_usec", &c.ThrottledUsec},
		{"nr_bursts", &c.NrBursts}, {"burst_usec", &c.BurstUsec},
	}) {
		c.PSI = f.pressure(g.dir, "cpu.pressure")
	}
	if f.keyed(g.dir, "memory.stat", []field{
		{"anon", &m.Anon}, {"file", &m.File}, {"kernel_stack", &m.KernelStack}, {"sock", &m.Sock}, {"shmem", &m.Shmem},
		{"file_mapped", &m.FileMapped}, {"file_dirty", &m.FileDirty}, {"file_writeback", &m.FileWriteback},
		{"anon_thp", &m.AnonThp}, {"thp_fault_alloc", &m.ThpFaultAlloc}, {"thp_collapse_alloc", &m.ThpCollapseAlloc},
		{"inactive_anon", &m.InactiveAnon}, {"active_anon", &m.ActiveAnon},
		{"inactive_file", &m.InactiveFile}, {"active_file", &m.ActiveFile}, {"unevictable", &m.Unevictable},
		{"slab", &m.Slab}, {"slab_reclaimable", &m.SlabReclaimable}, {"slab_unreclaimable", &m.SlabUnreclaimable},
		{"workingset_refault", &m.WorkingsetRefault}, {"workingset_activate", &m.WorkingsetActivate},
		{"workingset_nodereclaim", &m.WorkingsetNodereclaim},
		{"pgfault", &m.Pgfault}, {"pgmajfault", &m.Pgmajfault}, {"pgrefill", &m.Pgrefill},
		{"pgscan", &m.Pgscan}, {"pgsteal", &m.Pgsteal}, {"pgactivate", &m.Pgactivate}, {"pgdeactivate", &m.Pgdeactivate},
		{"pglazyfree", &m.Pglazyfree}, {"pglazyfreed", &m.Pglazyfreed},
	}) {
		m.Usage = number("memory.current")
		m.UsageLimit = number("memory.max")
		m.MaxUsage = number("memory.peak")
		m.SwapUsage = number("memory.swap.current")
		m.SwapLimit = number("memory.swap.max")
		m.SwapMaxUsage = number("memory.swap.peak")
		m.PSI = f.pressure(g.dir, "memory.pressure")
	}
	const unset = math.MaxUint64
	e.Low = unset
	if f.keyed(g.dir, "memory.events", []field{
		{"low", &e.Low}, {"high", &e.High}, {"max", &e.Max}, {"oom", &e.Oom}, {"oom_kill", &e.OomKill}, {"oom_group_kill", &e.OomGroupKill},
	}) {
		f.require(e.Low != unset) // upstream leaves out the events of an empty file
		all.MemoryEvents = e
	}
	for _, size := range g.pageSizes {
		prefix := "hugetlb." + size
		pages := &v2.HugeTlbStat{Pagesize: size, Max: number(prefix + ".max"), Current: number(prefix + ".current")}
		if events, found := f.read(g.dir, prefix+".events"); found {
			count, ok := bytes.CutPrefix(bytes.TrimSuffix(events, []byte("\n")), []byte("max "))
			f.require(ok)
			pages.Failcnt = f.parse(count)
		}
		all.Hugetlb = append(all.Hugetlb, pages)
	}
	return all
}

// ioV2 reads lines such as "8:0 rbytes=4096 wbytes=0 rios=1 wios=0 dbytes=0 dios=0".
func (f *files) ioV2(dir string) (entries []*v2.IOEntry) {
	data, _ := f.read(dir, "io.stat")
	for line := range lines(data) {
		device, rest := cut(line, ' ')
		major, minor := cut(device, ':')
		e := &v2.IOEntry{Major: f.parse(major), Minor: f.parse(minor)}
		for word := range bytes.FieldsSeq(rest) {
			key, digits := cut(word, '=')
			f.store([]field{{"rbytes", &e.Rbytes}, {"wbytes", &e.Wbytes}, {"rios", &e.Rios}, {"wios", &e.Wios}}, key, digits)
		}
		if len(device) < len(line) { // an idle device counts only with a space after it
			entries = append(entries, e)
		}
	}
	return entries
}

var pressureFiles = []string{"cpu.pressure", "memory.pressure", "io.pressure"}

// pressure reads lines such as "some avg10=0.31 avg60=0.05 avg300=0.01 total=9041".
func (f *files) pressure(dir, name string) *v2.PSIStats {
	data, found := f.read(dir, name)
	if !found {
		return nil
	}
	stats := &v2.PSIStats{}
	for line := range lines(data) {
		kind, rest := cut(line, ' ')
		next := func(key string) []byte {
			var word []byte
			word, rest = cut(rest, ' ')
			value, ok := bytes.CutPrefix(word, []byte(key))
			if !ok {
				f.unexpected(line)
			}
			return value
		}
		percent := func(key string) float64 {
			value, err := strconv.ParseFloat(string(next(key)), 64)
			if err != nil {
				f.unexpected(line)
			}
			return value
		}
		p := &v2.PSIData{Avg10: percent("avg10="), Avg60: percent("avg60="), Avg300: percent("avg300="), Total: f.parse(next("total="))}
		switch {
		case len(rest) == 0 && string(kind) == "some":
			stats.Some = p
		case len(rest) == 0 && string(kind) == "full":
			stats.Full = p
		default:
			f.unexpected(line)
		}
	}
	return stats
}

func (f *files) rdmaV2(dir, name string) (entries []*v2.RdmaEntry) {
	f.rdma(dir, name, func(device string, handles, objects uint32) {
		entries = append(entries, &v2.RdmaEntry{Device: device, HcaHandles: handles, HcaObjects: objects})
	})
	return entries
}
