package app

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/warden/warden/client"
	"github.com/warden/warden/dea"
	"github.com/warden/warden/proto"
)

const recordFile = "record.json"

// Local returns the hosts and the store of one server on this machine.
func Local(server *client.Client) (Hosts, Store) {
	return localHosts{dea.Local(server), server}, localStore{server}
}

type localHosts struct {
	dea.Hosts
	server *client.Client
}

func (l localHosts) Place(ctx context.Context, request *proto.CreateRequest, _ Placement) (*proto.CreateResponse, error) {
	return l.Create(ctx, request)
}

func (l localHosts) Servers(context.Context) (map[string]*client.Client, error) {
	return map[string]*client.Client{"": l.server}, nil
}

// A localStore keeps a record beside the app's droplets.
type localStore struct{ server *client.Client }

func (l localStore) Load(ctx context.Context, name string) (*Record, error) {
	var data bytes.Buffer
	if err := Download(ctx, l.server, name, recordFile, &data, maxRecord); errors.Is(err, client.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record, err := ParseRecord(data.Bytes())
	if err == nil && record.Name != name {
		return nil, fmt.Errorf("the definition of app %.200q is that of %.200q", name, record.Name)
	}
	return record, err
}

func (l localStore) Save(ctx context.Context, record *Record) error {
	data, err := record.Marshal()
	if err != nil {
		return err
	}
	return Upload(ctx, l.server, record.Name, recordFile, bytes.NewReader(data))
}

func (l localStore) Delete(ctx context.Context, name string) error {
	_, err := l.server.Do(ctx, &proto.RemoveAppFilesRequest{App: &name})
	return err
}

func (l localStore) Names(ctx context.Context) ([]string, error) {
	response, err := ask[*proto.ListAppsResponse](ctx, l.server, &proto.ListAppsRequest{})
	return response.GetApps(), err
}

func (l localStore) Lock(ctx context.Context, name string) (context.Context, func(), error) {
	held, unlock, err := l.server.LockApp(ctx, name)
	if errors.Is(err, client.ErrWrongState) {
		err = Busy(name)
	}
	return held, unlock, err
}

func ask[R proto.Payload](ctx context.Context, server *client.Client, request proto.Payload) (R, error) {
	payload, err := server.Do(ctx, request)
	response, _ := payload.(R)
	return response, err
}
