package httpapi

import (
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/setting"
)

const (
	// maxFactSeries bounds each of the metrics block's two lists.
	maxFactSeries = 200
	// maxFactLabel is in bytes. A longer text is left out, since a part of it would be another value.
	maxFactLabel = 256
)

// omission is the chosen facts that have no series, for one reason.
type omission struct {
	reason, remedy string
	keys           []string
}

// facts emits those that the metrics block chooses. Keys and texts are only ever the values of labels.
func (e emitter) facts(facts map[string]string, chosen setting.Metrics) []omission {
	tooMany := omission{reason: "too_many", remedy: "metrics.facts and metrics.numbers give " + strconv.Itoa(maxFactSeries) + " series each; narrow their globs"}
	badLabel := omission{reason: "bad_label", remedy: "a label takes " + strconv.Itoa(maxFactLabel) + " bytes of UTF-8; shorten the fact, or do not choose it"}
	notNumber := omission{reason: "not_a_number", remedy: "metrics.numbers takes numbers, true and false; move the fact to metrics.facts"}

	series := 0
	for _, key := range matchingKeys(facts, chosen.Facts) {
		switch {
		case !fitsLabel(key) || !fitsLabel(facts[key]):
			badLabel.keys = append(badLabel.keys, key)
		case series == maxFactSeries:
			tooMany.keys = append(tooMany.keys, key)
		default:
			series++
			e.gauge("fact_info", "1 for the text of a fact that metrics.facts chooses.", 1, "fact", key, "value", facts[key])
		}
	}
	series = 0
	for _, key := range matchingKeys(facts, chosen.Numbers) {
		switch value, isNumber := parseSample(facts[key]); {
		case !fitsLabel(key):
			badLabel.keys = append(badLabel.keys, key)
		case !isNumber:
			notNumber.keys = append(notNumber.keys, key)
		case series == maxFactSeries:
			tooMany.keys = append(tooMany.keys, key)
		default:
			series++
			e.gauge("fact_value", "The value of a fact that metrics.numbers chooses.", value, "fact", key)
		}
	}

	omissions := []omission{tooMany, badLabel, notNumber}
	for _, o := range omissions {
		e.gauge("facts_omitted", "How many chosen facts have no series.", float64(len(o.keys)), "reason", o.reason)
	}
	return omissions
}

// warnOf logs a reason when it first applies, and not on every scrape.
func (c *collector) warnOf(omissions []omission) {
	for _, o := range omissions {
		if len(o.keys) == 0 {
			c.warned.Delete(o.reason)
		} else if _, known := c.warned.LoadOrStore(o.reason, true); !known {
			c.backend.Log.Warn("some chosen facts are left out of the metrics", "count", len(o.keys), "first", o.keys[0], "remedy", o.remedy)
		}
	}
}

// matchingKeys sorts them, so that every scrape keeps the same ones.
func matchingKeys(facts map[string]string, patterns []string) (keys []string) {
	for key := range facts {
		if glob.Any(patterns, key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func fitsLabel(text string) bool { return len(text) <= maxFactLabel && utf8.ValidString(text) }

func parseSample(text string) (float64, bool) {
	if text == "true" || text == "false" {
		return number(text == "true"), true
	}
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil && !math.IsNaN(value) && !math.IsInf(value, 0)
}
