package explain

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/samber/lo"

	"github.com/berth-autoscaler/berth/pkg/internal/core/diagnosis"
	"github.com/berth-autoscaler/berth/pkg/plan"
)

// reasons reads the declarations, so that a new reason cannot be left off a list.
func reasons(t *testing.T) (all []string) {
	file := lo.Must(parser.ParseFile(token.NewFileSet(), "../../../plan/reason.go", nil, 0))
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			all = append(all, lo.Must(strconv.Unquote(literal.Value)))
		}
	}
	if !lo.Contains(all, string(plan.ClaimNotFound)) {
		t.Fatalf("the reasons were not found: %q", all)
	}
	return all
}

func TestEveryReasonHasAdvice(t *testing.T) {
	for _, reason := range reasons(t) {
		if Advice(plan.Reason(reason)) == "" {
			t.Errorf("%s has none", reason)
		}
	}
}

func TestTheManualHasASectionForEveryReasonAndVolumeFailure(t *testing.T) {
	var sections []string
	for line := range strings.Lines(string(lo.Must(os.ReadFile("../../../../docs/troubleshooting.md")))) {
		if name, ok := strings.CutPrefix(line, "### "); ok {
			sections = append(sections, strings.TrimSpace(name))
		}
	}
	codes := append(reasons(t), lo.Map(diagnosis.Kinds(), func(k diagnosis.Kind, _ int) string { return k.Reason })...)
	if missing, stale := lo.Difference(codes, sections); len(missing)+len(stale) > 0 {
		t.Errorf("docs/troubleshooting.md lacks %q, and has %q that do not exist", missing, stale)
	}
	if twice := lo.FindDuplicates(codes); len(twice) > 0 {
		t.Errorf("%q stand for two things", twice)
	}
}
