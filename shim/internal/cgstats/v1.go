package cgstats

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	"google.golang.org/protobuf/proto"

	"github.com/reapshim/reapshim/runtime/census"
	"github.com/reapshim/reapshim/runtime/procfs"
)

// groupV1 is a container's place in the hierarchies of cgroup v1.
type groupV1 struct {
	dirs      map[cgroup1.Name]string
	pageSizes []string
}

func findV1(where cgroup1.Path, pattern *v1.Metrics, opts ...cgroup1.InitOpts) (groupV1, error) {
	g := groupV1{dirs: map[cgroup1.Name]string{}}
	loaded, err := cgroup1.Load(where, opts...)
	if err != nil {
		return g, err
	}
	for _, subsystem := range loaded.Subsystems() {
		relative, err := where(subsystem.Name())
		if mount, ok := subsystem.(interface{ Path(string) string }); ok && err == nil {
			g.dirs[subsystem.Name()] = mount.Path(relative)
		}
	}
	if dir, ok := g.dirs[cgroup1.Blkio]; ok {
		if _, err := os.Lstat(dir + "/blkio.io_serviced_recursive"); err == nil {
			return g, errors.New("the kernel has the CFQ scheduler, whose files we do not read")
		}
	}
	for _, pages := range pattern.Hugetlb {
		g.pageSizes = append(g.pageSizes, pages.Pagesize)
	}
	return g, nil
}

// metrics follows Stat of upstream's cgroup1, which reads no further in a
// controller once a file is missing. That happens on a kernel without swap
// accounting, CPU quotas or I/O throttling. Other files must be there.
func (g groupV1) metrics(f *files) proto.Message {
	m := &v1.Metrics{CPU: &v1.CPUStat{Usage: &v1.CPUUsage{}, Throttling: &v1.Throttle{}}}
	if dir, ok := g.dirs[cgroup1.Pids]; ok {
		m.Pids = &v1.PidsStat{Current: f.required(dir, "pids.current"), Limit: census.OperatorLimit(dir, f.required(dir, "pids.max"))}
	}
	if dir, ok := g.dirs[cgroup1.Cpu]; ok {
		t := m.CPU.Throttling
		f.keyed(dir, "cpu.stat", []field{{"nr_periods", &t.Periods}, {"nr_throttled", &t.ThrottledPeriods}, {"throttled_time", &t.ThrottledTime}})
	}
	if dir, ok := g.dirs[cgroup1.Cpuacct]; ok {
		f.cpuUsageV1(dir, m.CPU.Usage)
	}
	if dir, ok := g.dirs[cgroup1.Memory]; ok {
		m.Memory = f.memoryV1(dir)
		m.MemoryOomControl = &v1.MemoryOomControl{}
		o := m.MemoryOomControl
		f.require(f.keyed(dir, "memory.oom_control", []field{{"oom_kill_disable", &o.OomKillDisable}, {"under_oom", &o.UnderOom}, {"oom_kill", &o.OomKill}}))
	}
	if dir, ok := g.dirs[cgroup1.Blkio]; ok {
		m.Blkio = f.blkio(dir)
	}
	if dir, ok := g.dirs[cgroup1.Rdma]; ok {
		m.Rdma = &v1.RdmaStat{Current: f.rdmaV1(dir, "rdma.current"), Limit: f.rdmaV1(dir, "rdma.max")}
		if len(m.Rdma.Current) != len(m.Rdma.Limit) {
			f.fail(errors.New("a device has come or gone"))
		}
	}
	for _, size := range g.pageSizes {
		read := func(name string) uint64 { return f.required(g.dirs[cgroup1.Hugetlb], "hugetlb."+size+name) }
		m.Hugetlb = append(m.Hugetlb, &v1.HugetlbStat{
			Pagesize: size, Usage: read(".usage_in_bytes"), Max: read(".max_usage_in_bytes"), Failcnt: read(".failcnt"),
		})
	}
	return m
}

func (f *files) require(found bool) {
	if !found {
		f.fail(fs.ErrNotExist)
	}
}

func (f *files) required(dir, name string) uint64 {
	value, found := f.number(dir, name, 0)
	f.require(found)
	return value
}

func (f *files) cpuUsageV1(dir string, usage *v1.CPUUsage) {
	const unset = math.MaxUint64
	user := uint64(unset)
	system := uint64(unset)
	f.keyed(dir, "cpuacct.stat", []field{{"user", &user}, {"system", &system}})
	f.require(user != unset && system != unset)
	// Multiply first, as upstream does, so that the replies agree even when that
	// overflows, after six years of CPU time.
	const second = uint64(time.Second)
	usage.User = user * second / procfs.TicksPerSecond
	usage.Kernel = system * second / procfs.TicksPerSecond
	usage.Total = f.required(dir, "cpuacct.usage")

	perCPU, found := f.read(dir, "cpuacct.usage_percpu")
	f.require(found)
	for digits := range bytes.FieldsSeq(perCPU) {
		usage.PerCPU = append(usage.PerCPU, f.parse(digits))
	}
}

func (f *files) memoryV1(dir string) *v1.MemoryStat {
	m := &v1.MemoryStat{Usage: &v1.MemoryEntry{}, Swap: &v1.MemoryEntry{}, Kernel: &v1.MemoryEntry{}, KernelTCP: &v1.MemoryEntry{}}
	f.require(f.keyed(dir, "memory.stat", []field{
		{"cache", &m.Cache}, {"total_cache", &m.TotalCache},
		{"rss", &m.RSS}, {"total_rss", &m.TotalRSS},
		{"rss_huge", &m.RSSHuge}, {"total_rss_huge", &m.TotalRSSHuge},
		{"mapped_file", &m.MappedFile}, {"total_mapped_file", &m.TotalMappedFile},
		{"dirty", &m.Dirty}, {"total_dirty", &m.TotalDirty},
		{"writeback", &m.Writeback}, {"total_writeback", &m.TotalWriteback},
		{"pgpgin", &m.PgPgIn}, {"total_pgpgin", &m.TotalPgPgIn},
		{"pgpgout", &m.PgPgOut}, {"total_pgpgout", &m.TotalPgPgOut},
		{"pgfault", &m.PgFault}, {"total_pgfault", &m.TotalPgFault},
		{"pgmajfault", &m.PgMajFault}, {"total_pgmajfault", &m.TotalPgMajFault},
		{"inactive_anon", &m.InactiveAnon}, {"total_inactive_anon", &m.TotalInactiveAnon},
		{"active_anon", &m.ActiveAnon}, {"total_active_anon", &m.TotalActiveAnon},
		{"inactive_file", &m.InactiveFile}, {"total_inactive_file", &m.TotalInactiveFile},
		{"active_file", &m.ActiveFile}, {"total_active_file", &m.TotalActiveFile},
		{"unevictable", &m.Unevictable}, {"total_unevictable", &m.TotalUnevictable},
		{"hierarchical_memory_limit", &m.HierarchicalMemoryLimit}, {"hierarchical_memsw_limit", &m.HierarchicalSwapLimit},
	}))
	for i, e := range [...]*v1.MemoryEntry{m.Usage, m.Swap, m.Kernel, m.KernelTCP} {
		for j, value := range [...]*uint64{&e.Usage, &e.Max, &e.Failcnt, &e.Limit} {
			var found bool
			*value, found = f.number(dir, memoryCounters[i][j], 0)
			if !found {
				return m
			}
		}
	}
	return m
}

var memoryCounters = [...][4]string{
	{"memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.failcnt", "memory.limit_in_bytes"},
	{"memory.memsw.usage_in_bytes", "memory.memsw.max_usage_in_bytes", "memory.memsw.failcnt", "memory.memsw.limit_in_bytes"},
	{"memory.kmem.usage_in_bytes", "memory.kmem.max_usage_in_bytes", "memory.kmem.failcnt", "memory.kmem.limit_in_bytes"},
	{"memory.kmem.tcp.usage_in_bytes", "memory.kmem.tcp.max_usage_in_bytes", "memory.kmem.tcp.failcnt", "memory.kmem.tcp.limit_in_bytes"},
}

// blkio reads lines such as "8:0 Read 4096", and passes over "Total 4096".
func (f *files) blkio(dir string) *v1.BlkIOStat {
	var devices map[[2]uint64]string
	read := func(name string) (entries []*v1.BlkIOEntry, found bool) {
		data, found := f.read(dir, name)
		for line := range lines(data) {
			device, rest := cut(line, ' ')
			if string(device) == "Total" {
				f.parse(rest)
				continue
			}
			if devices == nil {
				devices = f.partitions()
			}
			major, minor := cut(device, ':')
			op, value := cut(rest, ' ')
			if len(op) == 0 || bytes.IndexByte(op, ':') >= 0 {
				f.unexpected(line)
			}
			e := &v1.BlkIOEntry{Major: f.parse(major), Minor: f.parse(minor), Op: string(op), Value: f.parse(value)}
			e.Device = devices[[2]uint64{e.Major, e.Minor}]
			entries = append(entries, e)
		}
		return entries, found
	}
	serviced, found := read("blkio.throttle.io_serviced")
	stat := &v1.BlkIOStat{IoServicedRecursive: serviced}
	if found {
		stat.IoServiceBytesRecursive, _ = read("blkio.throttle.io_service_bytes")
	}
	return stat
}

// partitions names the block devices, from lines such as " 254  0  268435456 vda".
func (f *files) partitions() map[[2]uint64]string {
	table, err := procfs.ReadFile("/proc/partitions")
	if err != nil {
		f.fail(err)
	}
	_, table = cut(table, '\n') // the heading
	_, table = cut(table, '\n')
	devices := map[[2]uint64]string{}
	for line := range lines(table) {
		if words := bytes.Fields(line); len(words) != 4 {
			f.unexpected(line)
		} else if number := [2]uint64{f.parse(words[0]), f.parse(words[1])}; devices[number] == "" {
			devices[number] = path.Join("/dev", string(words[3]))
		}
	}
	return devices
}

func (f *files) rdmaV1(dir, name string) (entries []*v1.RdmaEntry) {
	f.require(f.rdma(dir, name, func(device string, handles, objects uint32) {
		entries = append(entries, &v1.RdmaEntry{Device: device, HcaHandles: handles, HcaObjects: objects})
	}))
	return entries
}
