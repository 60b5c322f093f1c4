package test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/berth-autoscaler/berth/pkg/sandbox/sandboxtest"
)

// metricSum adds up the series of one of the running berth's metrics.
func (s *sandbox) metricSum(name string) float64 {
	s.t.Helper()
	sum, err := scrape(s.berth, name)
	must(s.t, err)
	return sum
}

func scrape(berth *sandboxtest.Controller, name string) (sum float64, err error) {
	response, err := http.Get(berth.MetricsURL)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			if err != nil {
				return 0, err
			}
			sum += value
		}
	}
	return sum, nil
}

// footprint is what a berth holds on to.
type footprint struct{ heapMiB, goroutines float64 }

// footprintOf needs ENABLE_PROFILING, as it has garbage collected first. It saves the heap's profile at a path.
func footprintOf(berth *sandboxtest.Controller, path string) (footprint, error) {
	profile, err := http.Get(strings.TrimSuffix(berth.MetricsURL, "/metrics") + "/debug/pprof/heap?gc=1")
	if err != nil {
		return footprint{}, err
	}
	defer profile.Body.Close()
	data, err := io.ReadAll(profile.Body)
	if err = errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
		return footprint{}, err
	}
	heap, err := scrape(berth, "go_gc_heap_live_bytes")
	if err != nil {
		return footprint{}, err
	}
	goroutines, err := scrape(berth, "go_goroutines")
	return footprint{heap / (1 << 20), goroutines}, err
}
