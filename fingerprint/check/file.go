package check

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/whorl-agent/whorl/internal/files"
)

const sysctlDir = "/proc/sys"

func (c *check) checkFile(ctx context.Context) verdict { return c.atPath(ctx, judgeFile) }

func judgeFile(s *spec, at location) verdict {
	switch err := exists(at.here); {
	case isMissing(err):
		return s.missing(at)
	case err != nil:
		return cannotTell(fmt.Errorf("%s: %w", s.path, err))
	}
	return pass()
}

func (c *check) checkRead(ctx context.Context) verdict {
	return c.atPath(ctx, func(s *spec, at location) verdict {
		data, err := files.Read(at.here)
		switch {
		case err == nil:
			return verdict{ok: "true", value: firstLine(data)}
		case !isMissing(err):
			return cannotTell(err)
		case s.kind() == "sysctl" && exists(filepath.Join(at.root, sysctlDir)) != nil:
			return cannotTell(s.unreachable())
		}
		return s.missing(at)
	})
}
