package image

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/cpu"
)

// A platform is what a host can run.
type platform struct {
	architecture string
	// variants are those that the CPU supports, the most demanding last.
	variants []string
}

func hostPlatform() platform {
	switch runtime.GOARCH {
	case "amd64":
		return platform{"amd64", []string{"v1", "v2", "v3", "v4"}[:amd64Level()]}
	case "arm64":
		return platform{"arm64", []string{"v8.0", "8", "v8"}}
	default:
		return platform{architecture: runtime.GOARCH}
	}
}

// amd64Level returns the CPU's microarchitecture level, as the x86-64 ABI defines it.
func amd64Level() int {
	switch x := &cpu.X86; {
	case !x.HasCX16 || !x.HasLAHF || !x.HasPOPCNT || !x.HasSSE3 || !x.HasSSSE3 || !x.HasSSE41 || !x.HasSSE42:
		return 1
	case !x.HasAVX || !x.HasAVX2 || !x.HasBMI1 || !x.HasBMI2 || !x.HasF16C || !x.HasFMA || !x.HasLZCNT || !x.HasMOVBE:
		return 2
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512CD || !x.HasAVX512DQ || !x.HasAVX512VL:
		return 3
	default:
		return 4
	}
}

// rank is higher the better an image suits the host, and 0 if it cannot run there.
func (h platform) rank(p *v1.Platform) int {
	switch {
	case p == nil:
		return 1
	case cmp.Or(p.OS, "linux") != "linux" || cmp.Or(p.Architecture, h.architecture) != h.architecture:
		return 0
	case p.Variant == "" || h.variants == nil:
		return 2
	case !slices.Contains(h.variants, p.Variant):
		return 0
	default:
		return 2 + slices.Index(h.variants, p.Variant)
	}
}

// best returns the first of the entries that suit the host best.
func (h platform) best(entries []v1.Descriptor) (v1.Descriptor, error) {
	var offered []string
	var best v1.Descriptor
	bestRank := 0
	for _, entry := range entries {
		if rank := h.rank(entry.Platform); rank > bestRank {
			best, bestRank = entry, rank
		} else if rank == 0 {
			offered = append(offered, entry.Platform.String())
		}
	}
	if bestRank == 0 {
		return best, notFound.Errorf("there is no image for %s among %.500s", h, fmt.Sprintf("%q", offered))
	}
	return best, nil
}

func (h platform) String() string {
	if len(h.variants) == 0 {
		return "linux/" + h.architecture
	}
	return "linux/" + h.architecture + "/" + h.variants[len(h.variants)-1]
}
