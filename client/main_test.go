package client_test

import (
	"os"
	"testing"

	"github.com/warden/warden/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(withServer{m}) }

// withServer gives the examples a real server, on a throwaway host.
type withServer struct{ m *testing.M }

func (w withServer) Run() (status int) {
	if !harness.Scope(func(t harness.TB) {
		if err := os.Setenv("WARDEN_SOCKET", harness.Start(t).Socket); err != nil {
			t.Fatalf("%v", err)
		}
		status = w.m.Run()
	}) {
		return 1
	}
	return status
}
