// Package rollout takes a package and its config through a fleet, with no
// coordinator: each agent decides for its own node, through transactions.
//
// These always hold:
//
//   - A node begins a step only while it holds one of the budget's places, and keeps
//     the place until it is complete, through failures, reboots and config updates.
//   - A config update never interrupts or repeats an apply, upgrade or uninstall.
//   - A result counts for the revision that its run began with, so every node ends
//     on the newest config.
//   - A node's progress wakes only the node that it admits.
//   - A node runs nothing unless its own config allows rollouts.
//
// decide.go and gate.go hold the decisions, as pure functions. The keys are:
//
//	rollouts/<package>          a Rollout; every node watches these
//	progress/<package>/<node>   a Progress, written by its node alone
//	budget/<package>            the nodes that hold places
//	queue/<package>/<node>      a node that wants one, on its lease
//	released/<package>/<node>   a node that has given its place up
//	places/<node>/<package>     a place that a node was given; each node watches its own
package rollout
