package machine

import "time"

// demandPeriod is how long a stock remembers a burst of Creates.
const demandPeriod = 5 * time.Minute

// A demand is how far a stock has grown past the pool's size, and why.
type demand struct {
	extra int
	// drawn is the most that the stock has been short of its target in this period.
	drawn int
}

func (p *warmPool) target(s *stock) int { return p.size + s.extra }

// noteTake follows every take from a stock. One that found it empty makes the stock
// larger, so that the next burst like this one is warm. The caller holds p.mu.
func (p *warmPool) noteTake(s *stock, found bool) {
	p.lastTake = time.Now()
	grown := 0
	for _, other := range p.stocks {
		grown += other.extra
	}
	if !found && grown < p.maxExtra {
		s.extra++
		if !p.reviewing {
			p.reviewing = true
			time.AfterFunc(demandPeriod, p.reviewDemand)
		}
	}
	s.drawn = max(s.drawn, p.target(s)-len(s.machines))
}

// reviewDemand shrinks each stock to what the last period drew from it.
func (p *warmPool) reviewDemand() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reviewing = false
	for _, s := range p.stocks {
		s.demand = demand{extra: min(s.extra, max(s.drawn-p.size, 0))}
		for len(s.machines) > p.target(s) {
			last := len(s.machines) - 1
			p.builder.discard(s.machines[last])
			s.machines = s.machines[:last]
		}
		p.reviewing = p.reviewing || s.extra > 0
	}
	if p.reviewing {
		time.AfterFunc(demandPeriod, p.reviewDemand)
	}
}
