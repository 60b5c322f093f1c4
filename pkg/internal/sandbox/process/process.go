// Package process runs the sandbox's child programs. A child writes to a log file, stays out of the
// terminal's process group so that its parent decides the order of shutdown, and on Linux dies with its parent.
package process

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a running or finished child.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
	err     error
	ended   atomic.Bool // by Kill or Stop
}

// Start runs cmd with its output appended to the file at logPath.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()

	p := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel signals the child when the thread that started it ends, so that thread must outlive it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", p.name(), err)
	}
	return p, nil
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// PID is the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill ends the child at once and waits for it. It does nothing on a nil or finished Process.
func (p *Process) Kill() {
	if p != nil {
		p.ended.Store(true)
		_ = p.cmd.Process.Kill() // fails only if the child is gone already
		<-p.done
	}
}

// Stop asks the child to end, and kills it if it has not done so after grace.
func (p *Process) Stop(grace time.Duration) {
	if p == nil {
		return
	}
	p.ended.Store(true)
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // fails only if the child is gone already
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
}

// Await returns once ready reports true. It fails, quoting the child's log, if the child exits or ctx ends first.
func (p *Process) Await(ctx context.Context, ready func(context.Context) bool) error {
	for !ready(ctx) {
		select {
		case <-p.done:
			return p.ExitError()
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; its log ends:\n%s", p.name(), ctx.Err(), Tail(p.logPath, 10))
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

// Answers reports whether a child's health endpoint says that all is well.
func Answers(ctx context.Context, client *http.Client, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// ReportCrash offers ExitError to crashes, without blocking, if the child exits other than by Kill or Stop.
func (p *Process) ReportCrash(crashes chan<- error) {
	go func() {
		if <-p.done; !p.ended.Load() {
			select {
			case crashes <- p.ExitError():
			default:
			}
		}
	}()
}

// ExitError waits for the child to exit, and says how it did and what it last logged.
func (p *Process) ExitError() error {
	<-p.done
	if p.err == nil {
		return fmt.Errorf("%s exited; its log ends:\n%s", p.name(), Tail(p.logPath, 10))
	}
	return fmt.Errorf("%s exited: %w; its log ends:\n%s", p.name(), p.err, Tail(p.logPath, 10))
}

// Tail returns the last n lines of a log file, or why it could not be read.
func Tail(path string, n int) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
