package rule

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/whorl-agent/whorl/internal/nfd"
)

const (
	featureNamespace = "feature.node.kubernetes.io"
	profileNamespace = "profile.node.kubernetes.io"
)

// checkName refuses kubernetes.io and its subdomains, except those within the allowed ones.
func checkName(name string, allowed ...string) error {
	namespace, _, prefixed := strings.Cut(name, "/")
	if !prefixed {
		return fmt.Errorf("it has no prefix; begin it with one, such as %s/", featureNamespace)
	}
	if len(content.IsLabelKey(name)) > 0 {
		return errors.New("the name is not valid; use a lower-case domain, a slash, and " + validText)
	}
	within := func(domain string) bool { return namespace == domain || strings.HasSuffix(namespace, "."+domain) }
	if within("kubernetes.io") && !slices.ContainsFunc(allowed, within) {
		return fmt.Errorf("%s is reserved for Kubernetes; use %s or a domain of your own", namespace, featureNamespace)
	}
	return nil
}

const validText = "up to 63 letters, digits and -_. with a letter or digit at each end"

func checkValue(value string) error {
	if len(value) > content.LabelValueMaxLength || len(content.IsLabelValue(value)) > 0 {
		return fmt.Errorf("the value %s is not valid; use %s", quote(value), validText)
	}
	return nil
}

func checkLabel(name, value string) error {
	if err := checkName(name, featureNamespace, profileNamespace); err != nil {
		return err
	}
	return checkValue(value)
}

func checkAnnotation(name, value string) error {
	if len(value) > maxAnnotationSize {
		return fmt.Errorf("the value has %d bytes; shorten it to %d", len(value), maxAnnotationSize)
	}
	return checkName(name, featureNamespace)
}

func checkTaint(t nfd.Taint) error {
	if err := checkName(t.Key, featureNamespace); err != nil {
		return err
	}
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, t.Effect) {
		return fmt.Errorf("the effect %s is unknown; use NoSchedule, PreferNoSchedule or NoExecute", quote(t.Effect))
	}
	return checkValue(t.Value)
}

// canonicalQuantity returns value as the API server would store it in a Node's capacity.
func canonicalQuantity(name, value string) (string, error) {
	if err := checkName(name, featureNamespace); err != nil {
		return "", err
	}
	// ParseQuantity would compute every digit of 1e-999999999.
	exponent := int64(0)
	if e := strings.LastIndexAny(value, "eE"); e >= 0 {
		exponent, _ = strconv.ParseInt(value[e+1:], 10, 64) // 0 for the suffixes E and Ei
	}
	if len(value) > 64 || exponent > 64 || exponent < -64 {
		return "", fmt.Errorf("%s has too many digits; write a quantity such as 4 or 16Gi", quote(value))
	}
	q, err := resource.ParseQuantity(value)
	if err != nil {
		return "", fmt.Errorf("%s is not a quantity; write one such as 4 or 16Gi", quote(value))
	}
	q.RoundUp(resource.Milli)
	// The API server takes fractions only of resources under kubernetes.io. This is its own
	// test, which overflows for some values above 8Pi.
	fraction := q.MilliValue()%1000 != 0 && !strings.Contains(name, "kubernetes.io/")
	if q.Sign() < 0 || fraction {
		return "", fmt.Errorf("the API server would refuse %s; give a whole number from 0 to 8Pi", quote(value))
	}
	return q.String(), nil
}
