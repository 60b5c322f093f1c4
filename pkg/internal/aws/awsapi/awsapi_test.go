package awsapi

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/samber/lo"
)

func TestCallersThatArriveDuringACallShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		answer := make(chan struct{})
		batcher := NewBatcher(4, func(_ context.Context, ids []string) (map[string]string, error) {
			sizes = append(sizes, len(ids))
			<-answer
			return lo.SliceToMap(ids, func(id string) (string, string) { return id, "for " + id }), nil
		})
		var callers sync.WaitGroup
		for i := range 7 {
			callers.Go(func() {
				if got, _, err := batcher.Do(t.Context(), fmt.Sprint(i)); got != fmt.Sprint("for ", i) {
					t.Errorf("caller %d got %q, %v", i, got, err)
				}
			})
			synctest.Wait()
		}
		close(answer)
		callers.Wait()
		if slices.Sort(sizes); !slices.Equal(sizes, []int{1, 2, 4}) {
			t.Errorf("the calls had %v IDs", sizes)
		}
	})
}

func TestPricingIsAskedWhereItLives(t *testing.T) {
	for region, want := range map[string]string{
		"us-west-2": "us-east-1", "sa-east-1": "us-east-1", "eu-west-1": "eu-central-1", "ap-northeast-1": "ap-south-1",
		"cn-north-1": "cn-northwest-1", "us-gov-west-1": "", "eu-isoe-west-1": "",
	} {
		if got := pricingRegion(region); got != want {
			t.Errorf("%s: got %q, want %q", region, got, want)
		}
	}
}

func TestAPanicInASharedCallIsNoAnswerToTheOthers(t *testing.T) {
	batcher := NewBatcher(4, func(context.Context, []string) (map[string]string, error) { panic("odd") })
	shared, _ := batcher.join("leader")
	lo.Try0(func() { batcher.run(t.Context(), shared) })
	if <-shared.done; shared.err == nil {
		t.Error("those who shared the call are told that their IDs are unknown")
	}
}
