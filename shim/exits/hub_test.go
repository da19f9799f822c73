package exits

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reapshim/reapshim/internal/model"
)

// fakeBus counts the exits that its events stand for. The tests that use it run
// on synctest's clock, so their hours take no time.
type fakeBus struct {
	mu      sync.Mutex
	down    bool
	stalled chan struct{}
	calls   int
	events  []Event
	exits   map[string]uint64 // by "container by"
}

func (b *fakeBus) Publish(ctx context.Context, event Event) error {
	if b.stalled != nil {
		select {
		case <-b.stalled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.calls++
	if b.down {
		return errors.New("connection refused")
	}
	fields, count := event.Payload.GetAnnotations(), uint64(1)
	if event.Topic == topicSummary {
		count, _ = strconv.ParseUint(fields["count"], 10, 64)
	}
	if b.exits == nil {
		b.exits = map[string]uint64{}
	}
	b.exits[fields["container"]+" "+fields["by"]] += count
	b.events = append(b.events, event)
	return nil
}

func (b *fakeBus) setDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
}

func storm(h *Hub, id string, seconds int) {
	for range seconds * 100 {
		for pid := range 100 {
			h.Add(model.Exit{ContainerID: id, InnerPID: pid, Name: "sh", By: model.ByInit})
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// drain adds up a closed feed.
func drain(t *testing.T, f *Feed) (records int, total uint64) {
	t.Helper()
	for {
		batch, err := f.Next(t.Context())
		if errors.Is(err, io.EOF) {
			return records, total + uint64(records)
		} else if err != nil {
			t.Fatal(err)
		}
		records += len(batch.Records)
		for _, s := range batch.Summaries {
			total += s.Count
		}
	}
}

func TestRecordReachesTheBusAsText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := &fakeBus{}
		h := New(t.Context(), bus)
		h.Add(model.Exit{ContainerID: "web", InnerPID: 7, Name: "a\x1b[2J\n\xff", Status: 137, Signal: int(syscall.SIGKILL), By: model.ByInit})
		h.Add(model.Exit{ContainerID: "pod", InnerPID: 4711, Status: 2, By: model.ByShim})
		h.Close()

		want := []string{
			`/reap/exit map[by:init container:web name:a\x1b[2J\n\xff pid:7 signal:9 status:137 time:2000-01-01T00:00:00Z]`,
			`/reap/exit map[by:shim container:pod pid:4711 status:2 time:2000-01-01T00:00:00Z]`,
		}
		var got []string
		for _, event := range bus.events {
			got = append(got, fmt.Sprint(event.Topic, " ", event.Payload.GetAnnotations()))
		}
		if g, w := strings.Join(got, "\n"), strings.Join(want, "\n"); g != w {
			t.Errorf("got\n%s\nwant\n%s", g, w)
		}
	})
}

func TestStormIsSummedExactly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const seconds = 10
		bus := &fakeBus{}
		h := New(t.Context(), bus)
		defer h.Close()
		storm(h, "web", seconds)
		time.Sleep(summaryInterval)
		synctest.Wait()

		if got := bus.exits["web init"]; got != 100_000 || h.Tally("web").ReapedByInit != got {
			t.Errorf("the bus counts %d and the tally %d, want 100000", got, h.Tally("web").ReapedByInit)
		}
		if most := busLimit.burst + (int(busLimit.perSecond)+1)*(seconds+1); len(bus.events) > most {
			t.Errorf("%d events, want at most %d", len(bus.events), most)
		}
	})
}

func TestExitsAreKeptAsSumsWhileContainerdIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := &fakeBus{down: true}
		h := New(t.Context(), bus)
		defer h.Close()
		storm(h, "web", 3)
		time.Sleep(time.Hour)
		synctest.Wait()
		if bus.calls > 3600+200 {
			t.Errorf("%d attempts in an hour, want about one a second", bus.calls)
		}

		bus.setDown(false)
		time.Sleep(2 * summaryInterval)
		synctest.Wait()
		if got := bus.exits["web init"]; got != 30_000 || len(bus.events) != 1 {
			t.Errorf("%d exits in %d events, want 30000 in one", got, len(bus.events))
		}
	})
}

func TestStalledReadersHoldABoundedBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := &fakeBus{stalled: make(chan struct{})}
		h := New(t.Context(), bus)
		feed, err := h.Subscribe(false)
		if err != nil {
			t.Fatal(err)
		}
		defer h.Unsubscribe(feed)
		const containers, each = 1000, 30
		for i := range containers {
			id := strconv.Itoa(i)
			for range each {
				h.Add(model.Exit{ContainerID: id, By: model.ByCollector})
			}
			h.Forget(id)
			time.Sleep(time.Second)
		}
		for _, f := range []*Feed{h.bus, feed} {
			if r, s := len(f.pending.Records), len(f.pending.Summaries); r > f.limiter.Burst() || s > maxSummaries+1 {
				t.Errorf("a stalled feed holds %d records and %d sums", r, s)
			}
		}
		if len(h.tallies) != 0 {
			t.Errorf("%d forgotten containers are still known", len(h.tallies))
		}

		close(bus.stalled)
		h.Close()
		synctest.Wait() // Close gave up on the stream, so it does not order us after the bus
		var onBus uint64
		for _, n := range bus.exits {
			onBus += n
		}
		if _, onStream := drain(t, feed); onBus != containers*each || onStream != onBus {
			t.Errorf("the bus counts %d and the stream %d, want %d", onBus, onStream, containers*each)
		}
	})
}

func TestCountsStayExactWhateverFails(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			bus := &fakeBus{}
			h := New(t.Context(), bus)
			want := map[string]uint64{}
			for range 2000 {
				id, by := strconv.Itoa(random.IntN(4)), []model.By{model.ByInit, model.ByShim, model.ByCollector}[random.IntN(3)]
				switch n := random.Uint64N(100); {
				case n < 80:
					h.Add(model.Exit{ContainerID: id, By: by})
					want[id+" "+string(by)]++
				case n < 90:
					h.AddUnlisted(id, by, n)
					want[id+" "+string(by)] += n
				case n < 93:
					bus.setDown(n == 90)
				default:
					time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
				}
			}
			bus.setDown(false)
			synctest.Wait()
			h.Close()
			if fmt.Sprint(bus.exits) != fmt.Sprint(want) {
				t.Errorf("seed %d: the bus counts %v, want %v", seed, bus.exits, want)
			}
		})
	}
}

func TestCloseDoesNotWaitForAHungContainerd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := New(t.Context(), &fakeBus{stalled: make(chan struct{})})
		h.Add(model.Exit{By: model.ByInit})
		start := time.Now()
		h.Close()
		if waited := time.Since(start); waited > closeTimeout {
			t.Errorf("Close took %v", waited)
		}
		if _, err := h.Subscribe(false); !errors.Is(err, ErrClosed) {
			t.Errorf("Subscribe after Close: %v", err)
		}
	})
}

func TestCloseWaitsForAStreamToTakeItsLastSum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := New(t.Context(), &fakeBus{})
		feed, err := h.Subscribe(false)
		if err != nil {
			t.Fatal(err)
		}
		h.AddUnlisted("web", model.ByInit, 5)
		var total uint64
		go func() {
			defer h.Unsubscribe(feed)
			time.Sleep(closeTimeout / 2)
			_, total = drain(t, feed)
		}()
		start := time.Now()
		h.Close()
		if waited := time.Since(start); total != 5 || waited != closeTimeout/2 {
			t.Errorf("Close returned after %v, with %d of 5 exits taken", waited, total)
		}
	})
}

func TestReplayAccountsForThePast(t *testing.T) {
	h := New(t.Context(), &fakeBus{})
	for range 20 {
		h.Add(model.Exit{ContainerID: "web", By: model.ByInit})
	}
	h.AddUnlisted("web", model.ByCollector, 5)
	feed, err := h.Subscribe(true)
	if err != nil {
		t.Fatal(err)
	}
	defer h.Unsubscribe(feed)
	go h.Close()
	if records, total := drain(t, feed); records != recentRecords || total != 25 {
		t.Errorf("replayed %d exits with %d records, want 25 with %d", total, records, recentRecords)
	}
}

func TestReadersAreLimited(t *testing.T) {
	h := New(t.Context(), &fakeBus{})
	var last *Feed
	for range maxStreams {
		last, _ = h.Subscribe(false)
	}
	if _, err := h.Subscribe(false); !errors.Is(err, ErrBusy) {
		t.Fatalf("one reader too many: %v", err)
	}
	h.Unsubscribe(last)
	if _, err := h.Subscribe(false); err != nil {
		t.Errorf("after a reader left: %v", err)
	}
}

func TestForgedCountsNeverWrap(t *testing.T) {
	h := New(t.Context(), &fakeBus{})
	defer h.Close()
	h.AddUnlisted("web", model.ByInit, math.MaxUint64-1)
	h.AddUnlisted("web", model.ByInit, 5)
	if got := h.Tally("web").ReapedByInit; got != math.MaxUint64 {
		t.Errorf("the total is %d", got)
	}
}

func BenchmarkAdd(b *testing.B) {
	h := New(b.Context(), &fakeBus{down: true})
	defer h.Close()
	b.ReportAllocs()
	for b.Loop() {
		h.Add(model.Exit{ContainerID: "web", InnerPID: 7, Name: "timeout", By: model.ByInit})
	}
}
