package kv

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	firstPage = 32
	// pageSize keeps a reply to a megabyte or two, for records of the usual size.
	pageSize = 256
	// keysPageSize is larger, since only etcd itself holds the values.
	keysPageSize = 2048
)

// Etcd is a [Store] in an etcd cluster. It connects on first use, and every request
// is bounded in time.
//
// It calls etcd's generated stubs, because the client's own methods wait in silence
// for a connection: they hide why there is none, and that a watch has lost it.
type Etcd struct {
	prefix string
	link   *link
}

// NewEtcd reads no file and opens no connection.
func NewEtcd(settings setting.Fleet) *Etcd {
	return &Etcd{prefix: settings.Prefix + "/", link: &link{settings: settings}}
}

// Close disconnects, and does not revoke the leases.
func (e *Etcd) Close() { e.link.close() }

// Get implements [Store].
func (e *Etcd) Get(ctx context.Context, key string) (Entry, error) {
	reply, err := e.read(ctx, &pb.RangeRequest{Key: []byte(e.prefix + key)})
	if err != nil || len(reply.Kvs) == 0 {
		return Entry{Key: key}, err
	}
	return e.entry(reply.Kvs[0]), nil
}

// Stat implements [Store].
func (e *Etcd) Stat(ctx context.Context, key string) (Entry, error) {
	reply, err := e.read(ctx, &pb.RangeRequest{Key: []byte(e.prefix + key), KeysOnly: true})
	if err != nil || len(reply.Kvs) == 0 {
		return Entry{Key: key}, err
	}
	return Entry{Key: key, Revision: reply.Kvs[0].ModRevision}, nil
}

// Scan implements [Store]. Its pages start small, since many scans end early.
func (e *Etcd) Scan(ctx context.Context, prefix, after string, visit func(Entry) bool) (revision int64, err error) {
	from, end := e.span(prefix, true)
	if after != "" {
		from = append(from, after+"\x00"...)
	}
	return e.scan(ctx, from, end, false, visit)
}

// Keys implements [Store].
func (e *Etcd) Keys(ctx context.Context, prefix string) (keys []string, err error) {
	from, end := e.span(prefix, true)
	_, err = e.scan(ctx, from, end, true, func(entry Entry) bool {
		keys = append(keys, entry.Key)
		return true
	})
	if err != nil {
		return nil, err
	}
	return keys, nil
}

// Count implements [Store].
func (e *Etcd) Count(ctx context.Context, prefix string) (int64, error) {
	from, end := e.span(prefix, true)
	reply, err := e.read(ctx, &pb.RangeRequest{Key: from, RangeEnd: end, CountOnly: true})
	return reply.GetCount(), err
}

func (e *Etcd) scan(ctx context.Context, from, end []byte, keysOnly bool, visit func(Entry) bool) (revision int64, err error) {
	for limit := int64(firstPage); ; limit = min(2*limit, pageSize) {
		if keysOnly {
			limit = keysPageSize
		}
		page, err := e.read(ctx, &pb.RangeRequest{Key: from, RangeEnd: end, Limit: limit, Revision: revision, KeysOnly: keysOnly})
		if err != nil {
			return 0, err
		}
		revision = cmp.Or(revision, page.Header.Revision)
		for _, pair := range page.Kvs {
			if from = append(slices.Clip(pair.Key), 0); !visit(e.entry(pair)) {
				return revision, nil
			}
		}
		if !page.More {
			return revision, nil
		}
	}
}

// List implements [Store].
func (e *Etcd) List(ctx context.Context, prefix string) (entries []Entry, revision int64, err error) {
	revision, err = e.Scan(ctx, prefix, "", func(entry Entry) bool {
		entries = append(entries, entry)
		return true
	})
	if err != nil {
		return nil, 0, err
	}
	return entries, revision, nil
}

// Head implements [Store].
func (e *Etcd) Head(ctx context.Context, prefix string, limit int) ([]Entry, error) {
	from, end := e.span(prefix, true)
	page, err := e.read(ctx, &pb.RangeRequest{Key: from, RangeEnd: end, Limit: int64(limit)})
	var entries []Entry
	for _, pair := range page.GetKvs() {
		entries = append(entries, e.entry(pair))
	}
	return entries, err
}

func (e *Etcd) read(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return call(ctx, e.link, repeatable, func(ctx context.Context, conn *grpc.ClientConn) (*pb.RangeResponse, error) {
		return pb.NewKVClient(conn).Range(ctx, request)
	})
}

// Commit implements [Store].
func (e *Etcd) Commit(ctx context.Context, guards []Guard, ops ...Op) (bool, error) {
	txn := &pb.TxnRequest{}
	for _, guard := range guards {
		txn.Compare = append(txn.Compare, e.comparison(guard))
	}
	for _, op := range ops {
		txn.Success = append(txn.Success, e.operation(op))
	}
	if len(ops) == 0 {
		// Without a read, an etcd member would check the guards against its own copy, which may be out of date.
		read := &pb.RangeRequest{Key: []byte(e.prefix), CountOnly: true}
		txn.Success = []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: read}}}
	}
	reply, err := call(ctx, e.link, once, func(ctx context.Context, conn *grpc.ClientConn) (*pb.TxnResponse, error) {
		return pb.NewKVClient(conn).Txn(ctx, txn)
	})
	return reply.GetSucceeded(), err
}

func (e *Etcd) comparison(guard Guard) *pb.Compare {
	key, end := e.span(guard.Key, guard.Prefix)
	result, revision := pb.Compare_EQUAL, guard.Revision
	if guard.Prefix {
		result, revision = pb.Compare_LESS, revision+1
	}
	return &pb.Compare{Key: key, RangeEnd: end, Target: pb.Compare_MOD, Result: result, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

func (e *Etcd) operation(op Op) *pb.RequestOp {
	key, end := e.span(op.Key, op.Prefix)
	if op.Delete || op.Prefix {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}}
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: op.Value, Lease: int64(op.Lease)}}}
}

// Grant implements [Store]. etcd counts in whole seconds.
func (e *Etcd) Grant(ctx context.Context, ttl time.Duration) (Lease, error) {
	// A lease that is granted twice holds no keys, and expires by itself.
	reply, err := call(ctx, e.link, repeatable, func(ctx context.Context, conn *grpc.ClientConn) (*pb.LeaseGrantResponse, error) {
		return pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(math.Ceil(ttl.Seconds()))})
	})
	return Lease(reply.GetID()), err
}

// Renew implements [Store].
func (e *Etcd) Renew(ctx context.Context, lease Lease) error {
	reply, err := call(ctx, e.link, repeatable, func(ctx context.Context, conn *grpc.ClientConn) (*pb.LeaseKeepAliveResponse, error) {
		stream, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
		if err != nil {
			return nil, err
		}
		_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}) // Recv has the cause of a failure
		return stream.Recv()
	})
	if err == nil && reply.TTL <= 0 {
		return ErrLeaseExpired
	}
	return err
}

// Revoke implements [Store].
func (e *Etcd) Revoke(ctx context.Context, lease Lease) error {
	_, err := call(ctx, e.link, repeatable, func(ctx context.Context, conn *grpc.ClientConn) (*pb.LeaseRevokeResponse, error) {
		return pb.NewLeaseClient(conn).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: int64(lease)})
	})
	if errors.Is(err, ErrLeaseExpired) {
		return nil
	}
	return err
}

// span returns etcd's range for one key, or for all the keys under it.
func (e *Etcd) span(key string, prefix bool) (from, end []byte) {
	if prefix {
		end = []byte(clientv3.GetPrefixRangeEnd(e.prefix + key))
	}
	return []byte(e.prefix + key), end
}

func (e *Etcd) entry(pair *mvccpb.KeyValue) Entry {
	return Entry{Key: strings.TrimPrefix(string(pair.Key), e.prefix), Value: pair.Value, Revision: pair.ModRevision, Lease: Lease(pair.Lease)}
}
