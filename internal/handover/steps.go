//go:build !handoversteps

package handover

// reached marks a step. The e2e tests build a whorl that can freeze there.
func reached(string) {}
