// Package integration_test drives the built programs on throwaway hosts.
package integration_test

import (
	"testing"

	"github.com/warden/warden/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
