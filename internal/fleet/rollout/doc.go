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
//   - No node outside a canary begins until the canary is complete.
//   - The machine is the authority on itself. Where its own record and the fleet's
//     disagree, its own wins.
//   - No node reads the whole fleet on a timer.
//
// decide.go and gate.go hold the decisions, as pure functions. A package with [Guards] is in
// format 2, which the first release never sees. The keys are:
//
//	rollouts[2]/<package>          a Rollout, in format 2 without its files; every node watches these
//	progress/<package>/<node>      a Progress, written by its node alone
//	budget[2]/<package>            the nodes that hold places; in format 2, their count
//	taken/<package>                the length of format 1's list, if both were written together
//	queue[2]/<package>/<node>      a node that wants one, on its lease
//	admitted/<package>/<node>      a node that has one, and has yet to begin
//	released/<package>/<node>      a node that has given its place up
//	places/<node>/<package>        a place that a node was given; each node watches its own
//	canaries/<package>             the nodes of a canary by count
//	awaited/<package>              some nodes that the last scan waited for
//	history/<package>/<revision>   a revision, without its files
//	failed/<package>/<revision>/<node>
//	files/<package>/<digest>
package rollout
