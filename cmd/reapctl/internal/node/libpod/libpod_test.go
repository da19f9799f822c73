package libpod

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const containers = 40

func idOf(i int) string { return fmt.Sprintf("%064x", i) }

// writeSQLite has the real library fill Podman's tables with records of every length
// from a part of a page to several pages, and delete some.
const writeSQLite = `
import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA page_size = " + sys.argv[2])
db.execute("CREATE TABLE ContainerState(ID TEXT PRIMARY KEY, State INTEGER, JSON TEXT)")
db.execute("CREATE TABLE ContainerConfig(ID TEXT PRIMARY KEY, Name TEXT UNIQUE, PodID TEXT, JSON TEXT)")
count = int(sys.argv[3])
for i in range(2 * count):
    id = "%064x" % i
    config = {"spec": "x" * (i % count * 397), "id": id, "labels": {"n": str(i)}, "healthcheck": {"Test": ["CMD", "true"]}}
    db.execute("INSERT INTO ContainerState VALUES (?, 3, ?)", (id, '{"state":3}'))
    db.execute("INSERT INTO ContainerConfig VALUES (?, ?, NULL, ?)", (id, i, json.dumps(config, separators=(",", ":"))))
db.execute("DELETE FROM ContainerConfig WHERE ID >= ?", ("%064x" % count,))
db.commit()
`

func sqlite(t testing.TB, pageSize, containers int) []byte {
	t.Helper()
	path := t.TempDir() + "/db.sql"
	if out, err := exec.Command("/usr/bin/python3", "-c", writeSQLite, path, fmt.Sprint(pageSize), fmt.Sprint(containers)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// bolt returns a file with one leaf for each container. integration/engines reads
// those that Podman writes.
func bolt(containers int) []byte {
	const size = 512
	order := binary.NativeEndian
	data := make([]byte, size)
	order.PutUint32(data[16:], boltMagic)
	order.PutUint32(data[24:], size)
	for i := range containers {
		value := fmt.Sprintf(`{"spec":%q,"id":%q,"labels":{"n":"%d"},"healthcheck":{"Test":["CMD","true"]}}`, strings.Repeat("x", 97*i), idOf(i), i)
		data = order.AppendUint64(data, uint64(len(data)/size))
		data = order.AppendUint16(order.AppendUint16(data, boltLeaf), 1)
		for _, n := range []int{0, 0, boltElement, len(configKey), len(value)} {
			data = order.AppendUint32(data, uint32(n))
		}
		data = append(data, configKey+value...)
		data = append(data, make([]byte, size-len(data)%size)...)
	}
	return data
}

func TestFindsEveryContainer(t *testing.T) {
	for name, data := range map[string][]byte{
		"bolt": bolt(containers), "small pages": sqlite(t, 1024, containers), "usual pages": sqlite(t, 4096, containers), "large pages": sqlite(t, 65536, containers),
	} {
		for i := range containers {
			c, err := Find(bytes.NewReader(data), idOf(i))
			if err != nil || c.Labels["n"] != fmt.Sprint(i) || len(c.Healthcheck.Test) != 2 {
				t.Errorf("%s, container %d: %+v, %v", name, i, c, err)
			}
		}
		if c, err := Find(bytes.NewReader(data), idOf(1000)); !errors.Is(err, ErrNotFound) {
			t.Errorf("%s, a stranger: %+v, %v", name, c, err)
		}
	}
}

func checkDamaged(t *testing.T, data []byte) {
	t.Helper()
	if c, err := Find(bytes.NewReader(data), idOf(2)); err == nil && c.ID != idOf(2) {
		t.Errorf("found another container: %+v", c)
	}
}

func TestADamagedFileGivesTheContainerOrNone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, whole := range [][]byte{bolt(4), sqlite(t, 1024, 4)} {
		for range 500 {
			data := bytes.Clone(whole[:len(whole)-random.IntN(len(whole))/4])
			for range 1 + random.IntN(40) {
				data[random.IntN(len(data))] = byte(random.Uint32())
			}
			checkDamaged(t, data)
		}
	}
}

// endless is a sparse file of any size.
type endless struct{ head []byte }

func (e endless) ReadAt(into []byte, offset int64) (int, error) {
	clear(into)
	copy(into, e.head[min(offset, int64(len(e.head))):])
	return len(into), nil
}

func TestAnEndlessFileEnds(t *testing.T) {
	for _, head := range [][]byte{bolt(1), sqlite(t, 65536, 1)} {
		if _, err := Find(endless{head}, idOf(7)); !errors.Is(err, ErrNotFound) {
			t.Error(err)
		}
	}
}

func FuzzFind(f *testing.F) {
	f.Add(bolt(3))
	f.Add(sqlite(f, 1024, 3))
	f.Fuzz(checkDamaged)
}
