package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/warden/warden/integration/gatewaytest"
	"github.com/warden/warden/integration/harness"
	"github.com/warden/warden/internal/gateway/envd"
)

const customer = "bench"

// sandbox sends the two requests that E2B's SDK sends for a create and a command.
func (r *run) sandbox(t harness.TB) {
	w, others := startWarden(t, true, harness.Restricted()), newPeers(t)
	api := e2b{gatewaytest.OnHost(t, w.Host, []string{customer}).URL, &http.Client{Transport: &http.Transport{DialContext: w.Outside.DialContext}}}
	defer api.http.CloseIdleConnections()
	var ours, crun series
	for i := range 1 + r.samples/2 {
		var s sandbox
		ours.time(t, func() error {
			if err := api.call(w.Context(), http.MethodPost, "/sandboxes", `{"templateID": "base", "timeout": 300}`, &s); err != nil {
				return err
			}
			return api.runTrue(w.Context(), s)
		})
		check(t, api.call(w.Context(), http.MethodDelete, "/sandboxes/"+s.ID, "", nil))
		w.settle(w.warm) // Sandboxes have a stock of their own.
		others.sample(&crun, "crun", "run", fmt.Sprint("crun", i))
	}
	// The first starts that stock.
	r.report.compare("E2B create, to the first command's result", ours[1:], "`crun run`", crun[1:], 1)
}

type e2b struct {
	url  string
	http *http.Client
}

type sandbox struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
}

// call leaves the reply in result, unless that is nil.
func (e e2b) call(ctx context.Context, method, path, body string, result *sandbox) error {
	req, err := http.NewRequestWithContext(ctx, method, e.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("X-API-Key", gatewaytest.Key(customer))
	req.Header.Set("Content-Type", "application/json")
	res, err := e.http.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = res.Body.Close() }()
	reply, err := io.ReadAll(res.Body)
	switch {
	case res.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, res.Status, reply)
	case err != nil || result == nil:
		return err
	}
	return json.Unmarshal(reply, result)
}

func (e e2b) runTrue(ctx context.Context, s sandbox) error {
	req := connect.NewRequest(&envd.StartRequest{Process: &envd.Command{Cmd: "/bin/bash", Args: []string{"-l", "-c", "true"}}, Stdin: new(false)})
	req.Header().Set("E2b-Sandbox-Id", s.ID)
	req.Header().Set("X-Access-Token", s.Token)
	start := connect.NewClient[envd.StartRequest, envd.ProcessUpdate](e.http, e.url+"/process.Process/Start", connect.WithProtoJSON())
	updates, err := start.CallServerStream(ctx, req)
	if err != nil {
		return err
	}
	defer func() { _ = updates.Close() }()
	var end *envd.ProcessEvent_Ended
	for updates.Receive() {
		end = updates.Msg().GetEvent().GetEnd()
	}
	if !end.GetExited() || end.GetExitCode() != 0 {
		return errors.Join(updates.Err(), fmt.Errorf("true ended with %v", end))
	}
	return updates.Err()
}
