// Package client keeps the description of one machine: a [FingerprintManager]
// runs fingerprinters, and their facts go into a [Store] as a [Node].
//
// These always hold:
//
//   - A result is complete: a fact that it leaves out is deleted. An error keeps
//     the last good facts as stale, until [Plan.StaleAfter].
//   - One key has one owner. Of two sources that claim it, the earlier in the
//     plan wins and the other gets a warning.
//   - No source holds up another. Each runs in its own goroutine under a
//     deadline, with panics recovered; only programs take turns. A run that hangs is
//     not started again until it returns, and one begun before a reload is discarded
//     and repeated.
//   - Snapshots are immutable, and the index rises only when a fact changes. On a
//     reload the quick sources share one snapshot, which waits 250 ms at most, and
//     each slow one gets its own when it finishes.
//   - What a [Judge] derives from a fact is in the same snapshot as the fact.
//   - Once the manager persists, the index never goes back, though it jumps at a
//     start.
//   - "Not read yet" is not "gone": a source that has not answered since the
//     start has its saved facts, marked stale.
package client
