package snapshot

import (
	"fmt"
	"runtime/debug"
	"sync"
)

// together runs two functions at once and waits for both. A panic in either reaches the caller, who can contain it.
func together(aside, here func()) {
	var group sync.WaitGroup
	var failure string
	group.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				failure = fmt.Sprintf("%v\n%s", cause, debug.Stack())
			}
		}()
		aside()
	})
	defer func() {
		if group.Wait(); failure != "" {
			panic(failure)
		}
	}()
	here()
}
