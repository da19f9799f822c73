//go:build bench

package bench

import (
	"math/rand/v2"
	"slices"
)

// series holds one figure for each round.
type series []float64

// interleave runs every contender once in each round, in an order that changes,
// so that drift and the wake of a neighbour fall on all alike. A first round
// warms the caches and is dropped.
func interleave(rounds, contenders int, measure func(contender int) float64) []series {
	results := make([]series, contenders)
	random := rand.New(rand.NewPCG(1, 1))
	for round := range rounds + 1 {
		for _, i := range random.Perm(contenders) {
			if figure := measure(i); round > 0 {
				results[i] = append(results[i], figure)
			}
		}
	}
	return results
}

func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	below := int(at)
	above := min(below+1, len(s)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}

func (s series) median() float64 { return s.quantile(0.5) }

func (s series) mean() (sum float64) {
	for _, figure := range s {
		sum += figure
	}
	return sum / float64(len(s))
}

// minus subtracts round by round.
func (s series) minus(other series) series {
	difference := make(series, len(s))
	for i := range s {
		difference[i] = s[i] - other[i]
	}
	return difference
}

// estimate is a value with its 95% confidence interval.
type estimate struct{ value, low, high float64 }

// bootstrap estimates a statistic of two series by drawing whole rounds again,
// which keeps together what was measured together.
func bootstrap(a, b series, statistic func(a, b series) float64) estimate {
	random := rand.New(rand.NewPCG(2, 2))
	drawn := make(series, 1000)
	someA, someB := make(series, len(a)), make(series, len(a))
	for i := range drawn {
		for j := range a {
			round := random.IntN(len(a))
			someA[j], someB[j] = a[round], b[round]
		}
		drawn[i] = statistic(someA, someB)
	}
	return estimate{statistic(a, b), drawn.quantile(0.025), drawn.quantile(0.975)}
}
