package worker

import (
	"maps"
	"strconv"
	"strings"
	"time"
)

// maxFeatureFileSize is NFD's limit.
const maxFeatureFileSize = 64 << 10

func readLocal(r *reading) {
	features, labels := map[string]string{}, map[string]string{}
	r.labelLines = map[string]string{}
	for _, file := range r.userFiles(featuresDir, 0, maxFeatureFileSize) {
		fileFeatures, fileLabels := r.parseFeatureFile(file)
		maps.Copy(features, fileFeatures)
		maps.Copy(labels, fileLabels)
	}
	r.setAttributes("local.feature", features)
	r.setAttributes("local.label", labels)
}

func localLabels(r *reading) map[string]string { return r.attributes("local.label") }

// directives govern the entries after them. The expiry lasts until the next one, and the
// others for one entry.
type directives struct {
	expiry             *time.Time
	noFeature, noLabel bool
}

func (r *reading) parseFeatureFile(file userFile) (features, labels map[string]string) {
	features, labels = map[string]string{}, map[string]string{}
	var d directives
	for i, line := range strings.Split(file.text, "\n") {
		line = strings.TrimSpace(line)
		where := file.path + ":" + strconv.Itoa(i+1)
		if directive, found := strings.CutPrefix(line, "# +"); found {
			if problem := d.take(directive); problem != "" {
				r.warn("%s: %.100q is ignored; %s", where, line, problem)
			}
		}
		if line == "" || line[0] == '#' || d.expiry != nil && !d.expiry.After(r.now) {
			continue
		}
		if d.expiry != nil {
			r.recheckAt(*d.expiry)
		}
		name, value, found := strings.Cut(line, "=")
		if !found {
			value = "true"
		}
		features[name], labels[name] = value, value
		if d.noFeature {
			delete(features, name)
		}
		if d.noLabel {
			delete(labels, name)
		} else {
			r.labelLines[name] = where
		}
		d.noFeature, d.noLabel = false, false
	}
	return features, labels
}

// take returns the remedy for a directive that it cannot take.
func (d *directives) take(directive string) (problem string) {
	switch name, value, _ := strings.Cut(directive, "="); name {
	case "no-feature":
		d.noFeature = true
	case "no-label":
		d.noLabel = true
	case "expiry-time":
		expiry, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
		if err != nil {
			return "write the time as in 2030-01-31T12:00:00Z"
		}
		d.expiry = &expiry
	default:
		return "the directives are expiry-time, no-feature and no-label"
	}
	return ""
}
