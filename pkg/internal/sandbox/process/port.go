package process

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// Ports are drawn from below the range that systems use for outgoing connections, so none is lost
// between its reservation and the child's start, or while the child restarts.
const firstPort, lastPort = 20000, 32000

// Port is a loopback TCP port set aside for a child. Close gives it back.
type Port struct {
	Number int
	io.Closer
}

// Address is the port as host:port.
func (p Port) Address() string { return fmt.Sprintf("127.0.0.1:%d", p.Number) }

// ReservePort finds a free loopback port. It holds the UDP port of the same number, which keeps other
// sandboxes on the machine from choosing it too and needs no cleaning up after a crash.
func ReservePort() (Port, error) {
	for range 200 {
		port := Port{Number: firstPort + rand.IntN(lastPort-firstPort)}
		lock, err := net.ListenPacket("udp", port.Address())
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", port.Address())
		if err != nil {
			lock.Close()
			continue
		}
		listener.Close()
		port.Closer = lock
		return port, nil
	}
	return Port{}, errors.New("found no free port on 127.0.0.1")
}
