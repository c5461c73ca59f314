package ctl

import (
	"time"

	"github.com/spf13/pflag"
)

// shortenExpiryFlags gives a request that has an expiry the flags --expire and --on_expiry.
func shortenExpiryFlags(flags *pflag.FlagSet) {
	for name, field := range map[string]string{"expire": "expiry.time_ms", "on_expiry": "expiry.action"} {
		if long := flags.Lookup(field); long != nil {
			flags.Var(long.Value, name, long.Usage)
			long.Hidden = true
		}
	}
}

// parseExpiry reads a time, or how long it is until one, as Unix time in milliseconds.
func parseExpiry(text string) (uint64, error) {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		left, err := parseDuration(text)
		if err != nil {
			return 0, err
		}
		at = time.Now().Add(left)
	}
	return uint64(max(at.UnixMilli(), 0)), nil
}
