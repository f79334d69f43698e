// Package differential tests package rule against Node Feature Discovery's own rule engine.
// It is a module of its own so that NFD's dependencies stay out of whorl's.
package differential
