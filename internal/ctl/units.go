package ctl

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
)

// sizeUnits are the powers of 1,024, from the first.
const sizeUnits = "KMGTPE"

// parseSize reads a number of bytes such as 4096, 256M, 1.5g or 2GiB, exactly.
func parseSize(text string) (uint64, error) {
	text = strings.ToUpper(strings.TrimSpace(text))
	unit := strings.TrimLeft(text, "0123456789.")
	size, ok := new(big.Rat).SetString(strings.TrimSuffix(text, unit))
	power := 0
	if unit = strings.TrimSpace(unit); unit != "" && unit != "B" {
		power = 1 + strings.IndexByte(sizeUnits, unit[0])
		ok = ok && power > 0 && (unit[1:] == "" || unit[1:] == "B" || unit[1:] == "I" || unit[1:] == "IB")
	}
	if !ok || power == 0 && !size.IsInt() {
		return 0, errors.New("want a size such as 4096, 256M or 1.5G")
	}
	bytes := new(big.Int).Lsh(size.Num(), uint(10*power))
	// Round up, so that a tiny limit does not become 0, which is no limit.
	bytes.Add(bytes, size.Denom()).Sub(bytes, big.NewInt(1)).Quo(bytes, size.Denom())
	if !bytes.IsUint64() {
		return 0, errors.New("want a size below 16E")
	}
	return bytes.Uint64(), nil
}

// formatSize rounds a number of bytes for people, in the units that parseSize reads.
func formatSize(bytes uint64) string {
	size, unit := float64(bytes), "B"
	for i := 0; size >= 1024; i++ {
		size, unit = size/1024, sizeUnits[i:i+1]
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + unit
}

// sizeFlag returns a flag that reads a size into bytes, which holds its default.
func sizeFlag(bytes *uint64) pflag.Value { return (*sizeValue)(bytes) }

type sizeValue uint64

func (v *sizeValue) Type() string { return "SIZE" }

func (v *sizeValue) String() string {
	if *v == 0 {
		return "0"
	}
	return formatSize(uint64(*v))
}

func (v *sizeValue) Set(text string) error {
	bytes, err := parseSize(text)
	*v = sizeValue(bytes)
	return err
}

// parseDuration reads a number of seconds, or a duration such as 1m30s.
func parseDuration(text string) (time.Duration, error) {
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("want seconds, or a duration such as 90s, 5m or 2h")
	}
	return d, nil
}

// inUnits reads a duration as a count of unit, rounded up.
func inUnits(unit time.Duration) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		d, err := parseDuration(text)
		return (uint64(d) + uint64(unit) - 1) / uint64(unit), err
	}
}

// formatAge gives a duration in its largest unit.
func formatAge(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

func parseCount(text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("want a whole number, 0 or more")
	}
	return n, nil
}

// orUnlimited extends a parser to the ways of writing an rlimit's infinity.
func orUnlimited(parse func(string) (uint64, error)) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		if text == "unlimited" || text == "-1" {
			return math.MaxUint64, nil
		}
		return parse(text)
	}
}

// parseSignal reads a number or a name such as TERM or sighup.
func parseSignal(text string) (uint64, error) {
	if number := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); number != syscall.Signal(0) {
		return uint64(number), nil
	}
	n, err := parseCount(text)
	if err != nil {
		return 0, errors.New("want a signal's number, or a name such as TERM")
	}
	return n, nil
}
