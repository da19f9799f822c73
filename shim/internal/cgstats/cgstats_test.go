package cgstats

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"google.golang.org/protobuf/proto"
)

// fixture is a cgroup of plain files, which upstream's code and ours both read.
type fixture struct {
	t        testing.TB
	root     string
	content  map[string]string
	names    []string
	upstream func() (proto.Message, error)
	reader   Reader
	metrics  func(*files) proto.Message
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var versions = []string{"v1", "v2"}

func newFixture(t testing.TB, version string) *fixture {
	f := &fixture{t: t, root: t.TempDir(), content: map[string]string{}}
	t.Cleanup(f.reader.Close)
	unified, err := cgroup2.Load("/c", cgroup2.WithMountpoint(f.root))
	check(t, err)
	pattern, err := unified.Stat() // it names the machine's huge page sizes
	check(t, err)
	archive, err := os.ReadFile("testdata/" + version + ".txt")
	check(t, err)
	for _, entry := range strings.Split(string(archive), "\n-- ")[1:] {
		name, text, _ := strings.Cut(entry, " --\n")
		text = strings.TrimSuffix(text, "\n") + "\n"
		if !strings.Contains(name, "SIZE") {
			f.content[name] = text
			continue
		}
		for _, pages := range pattern.Hugetlb {
			f.content[strings.Replace(name, "SIZE", pages.Pagesize, 1)] = text
		}
	}
	f.names = slices.Sorted(maps.Keys(f.content))
	for name, text := range f.content {
		f.write(name, text)
	}
	if version == "v2" {
		group, err := findV2(f.root, []byte("0::/c\n"), pattern)
		check(t, err)
		f.metrics, f.upstream = group.metrics, func() (proto.Message, error) { return unified.Stat() }
		return f
	}
	hierarchy := cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
		all := []cgroup1.Subsystem{
			cgroup1.NewPids(f.root), cgroup1.NewCpu(f.root), cgroup1.NewCpuacct(f.root),
			cgroup1.NewMemory(f.root), cgroup1.NewBlkio(f.root), cgroup1.NewRdma(f.root),
		}
		if hugetlb, err := cgroup1.NewHugetlb(f.root); err == nil {
			all = append(all, hugetlb)
		}
		return all, nil
	})
	legacy, err := cgroup1.Load(cgroup1.StaticPath("/c"), hierarchy)
	check(t, err)
	first, err := legacy.Stat(cgroup1.IgnoreNotExist)
	check(t, err)
	group, err := findV1(cgroup1.StaticPath("/c"), first, hierarchy)
	check(t, err)
	f.metrics, f.upstream = group.metrics, func() (proto.Message, error) { return legacy.Stat(cgroup1.IgnoreNotExist) }
	return f
}

// write keeps the inode, as a change of a real cgroup's values does.
func (f *fixture) write(name, text string) {
	name = filepath.Join(f.root, name)
	check(f.t, os.MkdirAll(filepath.Dir(name), 0o700))
	check(f.t, os.WriteFile(name, []byte(text), 0o600))
}

// compare fails if we answer, and otherwise than upstream. It returns our reason
// if we do not answer.
func (f *fixture) compare(what string) error {
	f.t.Helper()
	f.reader.metrics = f.metrics
	reply, err := f.reader.Read()
	if err != nil {
		return err
	}
	want, err := f.upstream()
	if err != nil {
		f.t.Fatalf("%s: we answer where upstream fails with %v", what, err)
	}
	got := want.ProtoReflect().New().Interface()
	check(f.t, proto.Unmarshal(reply.Value, got))
	if !proto.Equal(got, want) {
		f.t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
	return nil
}

func each(t *testing.T, test func(*testing.T, *fixture)) {
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, newFixture(t, version)) })
	}
}

var value = regexp.MustCompile(`(?m)(^|[ =])[0-9.]+( *$| )`)

// Each field gets a value of its own, so that no two can be mixed up unseen, and
// a new one in each round, so that none can be stale.
func TestEveryFieldIsUpstreams(t *testing.T) {
	each(t, func(t *testing.T, f *fixture) {
		check(t, f.compare("as captured"))
		random := rand.New(rand.NewPCG(1, 1))
		for round := range 20 {
			for _, name := range f.names {
				bits := 1 + random.IntN(64)
				if strings.Contains(name, "rdma") {
					bits = 32
				}
				f.write(name, value.ReplaceAllStringFunc(f.content[name], func(match string) string {
					number := fmt.Sprint(random.Uint64() >> (64 - bits))
					if strings.Contains(match, ".") {
						number = fmt.Sprintf("%.2f", 100*random.Float64())
					}
					return value.ReplaceAllString(match, "${1}"+number+"${2}")
				}))
			}
			check(t, f.compare(fmt.Sprint("round ", round)))
		}
	})
}

func TestAMissingFileIsAsForUpstreamAndIsFoundLater(t *testing.T) {
	// Kernels in use lack these, and must not cost upstream's price for it.
	optional := regexp.MustCompile(`^c/|cpu\.stat|memsw|kmem|blkio`)
	each(t, func(t *testing.T, f *fixture) {
		for _, name := range f.names {
			f.reader.files.close()
			check(t, os.Remove(filepath.Join(f.root, name)))
			if err := f.compare("without " + name); err != nil && optional.MatchString(name) {
				t.Errorf("without %s: %v", name, err)
			}
			f.write(name, f.content[name])
			check(t, f.compare("again with "+name))
		}
	})
}

func TestALongFileIsReadWhole(t *testing.T) {
	f := newFixture(t, "v1")
	f.write("cpuacct/c/cpuacct.usage_percpu", strings.Repeat("123456789012 ", 1024)+"\n")
	check(t, f.compare("1,024 processors"))
}

var oddities = []string{"", "\n", "\r\n", " ", "\t", "-1", "max", "x", ":", "=", "\u00a0", "+1", "1e3", "18446744073709551616", strings.Repeat("0", 40)}

// Any content gives upstream's reply, or is left to upstream.
func FuzzFile(fuzz *testing.F) {
	var all []*fixture
	for version := range versions {
		f := newFixture(fuzz, versions[version])
		all = append(all, f)
		for i, name := range f.names {
			content := f.content[name]
			fuzz.Add(version == 1, uint8(i), content)
			for _, oddity := range oddities {
				fuzz.Add(version == 1, uint8(i), value.ReplaceAllString(content, "${1}"+oddity+"${2}"))
				fuzz.Add(version == 1, uint8(i), content+oddity)
			}
		}
	}
	fuzz.Fuzz(func(t *testing.T, unified bool, i uint8, text string) {
		f := all[map[bool]int{true: 1}[unified]]
		f.t = t
		name := f.names[int(i)%len(f.names)]
		defer f.write(name, f.content[name])
		f.write(name, text)
		_ = f.compare(name)
	})
}

func TestAFailureClosesTheFilesAndLeavesTheNextReplyToUpstream(t *testing.T) {
	f := newFixture(t, "v2")
	check(t, f.compare("at first"))
	f.write("c/pids.current", "many\n")
	if _, err := f.reader.Read(); err == nil || !strings.Contains(err.Error(), `c/pids.current: unexpected "many"`) {
		t.Errorf("the error is %v", err)
	}
	f.write("c/pids.current", "1\n")
	if reply, err := f.reader.Read(); reply != nil || err != nil || len(f.reader.files.open) > 0 {
		t.Errorf("got %v, %v, with %d files open", reply, err, len(f.reader.files.open))
	}
}
