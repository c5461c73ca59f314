package main

import (
	"fmt"
	"strings"
)

type bar struct {
	name    string
	samples series
	ours    bool
}

// chart draws each median as a bar and each p99 as a whisker.
func chart(bars []bar) string {
	const width, left, right, top, pitch = 720, 120, 150, 64, 34
	longest := 0.0
	for _, b := range bars {
		longest = max(longest, b.samples.percentile(99))
	}
	scale := (width - left - right) / longest

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">Time to a container that has run its first command</text>
<text x="12" y="44" fill="#555">Warden's also has limits, a network and two mapped ports. Bars are medians, whiskers p99.</text>
`, width, top+pitch*len(bars)+6)
	for i, b := range bars {
		y, color := top+pitch*i, map[bool]string{true: "#1f6feb", false: "#9aa4af"}[b.ours]
		median, p99 := left+b.samples.median()*scale, left+b.samples.percentile(99)*scale
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>
<rect x="%d" y="%d" width="%.1f" height="22" fill="%s"/>
<path d="M%.1f %d H%.1f m0 -5 v10" stroke="#555" fill="none"/>
<text x="%.1f" y="%d">%s</text>
`, left-8, y+15, b.name, left, y, median-left, color, median, y+11, p99, p99+8, y+15, b.samples)
	}
	return svg.String() + "</svg>\n"
}
