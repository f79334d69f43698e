// Package rules judges a snapshot: it gives the facts of rules and the states of conditions.
// It is the only importer of cty.
//
// These always hold:
//
//   - A judgement is in the same snapshot as its inputs.
//   - An expression is pure and bounded, and is evaluated only when an input has changed.
//   - A fact's value is data, and is never parsed as an expression.
//   - "Could not tell" is not "missing". It passes through rules, and makes a condition
//     unknown. A fact that is only remembered still gives a rule's fact, but passes nothing.
package rules
