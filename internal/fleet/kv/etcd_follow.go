package kv

import (
	"context"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Follow implements [Store]. It ends when its connection dies, when the member that
// serves it loses its leader, and when changes that it has yet to see are compacted.
func (e *Etcd) Follow(ctx context.Context, prefix string, update func([]Entry)) error {
	entries, revision, err := e.List(ctx, prefix)
	if err != nil {
		return err
	}
	update(slices.Clone(entries))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := e.watch(ctx, prefix, revision+1)
	for err == nil {
		var events []*mvccpb.Event
		if events, err = receive(stream); err != nil {
			return e.link.explain(ctx, err)
		}
		for _, event := range events {
			entries = e.applyEvent(entries, event)
		}
		if len(events) > 0 {
			update(slices.Clone(entries))
		}
	}
	return err
}

// watch returns once etcd has accepted the watch. Only that much is bounded in time.
func (e *Etcd) watch(ctx context.Context, prefix string, revision int64) (pb.Watch_WatchClient, error) {
	from, end := e.span(prefix, true)
	create := &pb.WatchCreateRequest{Key: from, RangeEnd: end, StartRevision: revision}
	return call(ctx, e.link, once, func(bounded context.Context, conn *grpc.ClientConn) (pb.Watch_WatchClient, error) {
		watching, giveUp := context.WithCancel(ctx)
		defer context.AfterFunc(bounded, giveUp)()
		headers, _ := metadata.FromOutgoingContext(bounded)
		stream, err := pb.NewWatchClient(conn).Watch(metadata.NewOutgoingContext(watching, headers))
		if err == nil {
			_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv has the cause of a failure
			_, err = receive(stream)
		}
		// These keys have just been listed, so this error from etcd 3.4 means that the token has expired.
		if err != nil && errorContains(err, "permission denied") {
			err = rpctypes.ErrGRPCInvalidAuthToken
		}
		return stream, err
	})
}

func receive(stream pb.Watch_WatchClient) ([]*mvccpb.Event, error) {
	reply, err := stream.Recv()
	switch {
	case err != nil:
		return nil, err
	case reply.CompactRevision != 0:
		return nil, rpctypes.ErrGRPCCompacted
	case reply.Canceled:
		return nil, status.Error(codes.Aborted, reply.CancelReason)
	}
	return reply.Events, nil
}

func (e *Etcd) applyEvent(entries []Entry, event *mvccpb.Event) []Entry {
	entry := e.entry(event.Kv)
	at, found := slices.BinarySearchFunc(entries, entry.Key, func(e Entry, key string) int { return strings.Compare(e.Key, key) })
	if found {
		entries = slices.Delete(entries, at, at+1)
	}
	if event.Type == mvccpb.Event_PUT {
		entries = slices.Insert(entries, at, entry)
	}
	return entries
}
