package gateway

import (
	"math"
	"net/http"
	"runtime"
	"time"

	"github.com/warden/warden/proto"
)

// envdVersion is the release of E2B's daemon whose behaviour the gateway has.
// The SDKs decide by it what they may ask for.
const envdVersion = "0.6.4"

type identityBody struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain"`
}

// An accessBody is what a client needs to use a sandbox.
type accessBody struct {
	identityBody
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken,omitzero"`
}

type summaryBody struct {
	identityBody
	State      string            `json:"state"`
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   uint64            `json:"memoryMB"`
	DiskSizeMB uint64            `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

type detailBody struct {
	summaryBody
	AccessToken         string `json:"envdAccessToken"`
	AllowInternetAccess *bool  `json:"allowInternetAccess"`
	Network             struct {
		AllowOut           []string `json:"allowOut,omitempty"`
		DenyOut            []string `json:"denyOut,omitempty"`
		AllowPublicTraffic bool     `json:"allowPublicTraffic"`
		MaskRequestHost    string   `json:"maskRequestHost,omitzero"`
		HTTPSPorts         []uint16 `json:"httpsPorts,omitempty"`
	} `json:"network"`
	Lifecycle struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

func (g *Gateway) identity(s *sandbox) identityBody {
	return identityBody{s.id, s.Template, s.Template, "warden", envdVersion, g.Domain}
}

func (g *Gateway) access(s *sandbox) *accessBody {
	return &accessBody{g.identity(s), s.AccessToken, s.TrafficToken}
}

func (s *sandbox) state() string {
	if s.running() {
		return "running"
	}
	return "paused"
}

func (s *sandbox) limits() *proto.Limits { return s.info.GetDetails().GetLimits() }

func (s *sandbox) cores() float64 {
	if cores := s.limits().GetCpuCores(); cores > 0 {
		return cores
	}
	return float64(runtime.NumCPU())
}

func (s *sandbox) cpuCount() int { return int(math.Ceil(s.cores())) }

func (g *Gateway) summary(s *sandbox) summaryBody {
	end, mortal := s.end()
	if !mortal {
		end = time.Now() // The SDKs need a time.
	}
	return summaryBody{
		identityBody: g.identity(s), State: s.state(), StartedAt: s.Started, EndAt: end.UTC(), Metadata: s.metadata,
		CPUCount: s.cpuCount(), MemoryMB: s.limits().GetMemoryBytes() >> 20, DiskSizeMB: s.limits().GetDiskBytes() >> 20,
	}
}

func (g *Gateway) describe(c *call, s *sandbox) error {
	d := detailBody{summaryBody: g.summary(s), AccessToken: s.AccessToken, AllowInternetAccess: s.egress.Internet}
	d.Network.AllowOut, d.Network.DenyOut = s.egress.Allow, s.egress.Deny
	d.Network.AllowPublicTraffic, d.Network.MaskRequestHost, d.Network.HTTPSPorts = s.TrafficToken == "", s.HostMask, s.HTTPSPorts
	d.Lifecycle.OnTimeout, d.Lifecycle.AutoResume = "pause", s.AutoResume > 0
	if s.OnTimeout == proto.Expiry_DESTROY {
		d.Lifecycle.OnTimeout = "kill"
	}
	writeJSON(c.w, http.StatusOK, d)
	return nil
}
