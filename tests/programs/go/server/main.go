// SPDX-License-Identifier: MIT

// An HTTP server and its clients. The handlers wait in code that they share, and each then works in a leaf of its own,
// so a leaf under another handler is a false stack.
package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"example.com/programs/oracle"
)

const clients, requests, rounds = 8, 40, 20000

var lock sync.Mutex

//go:noinline
func leafPlain() (sum int) {
	oracle.Note()
	for i := 0; i < rounds; i++ {
		sum += i * i
	}
	return
}

//go:noinline
func leafSleepy() (sum int) {
	oracle.Note()
	for i := 0; i < rounds; i++ {
		sum ^= i * i
	}
	return
}

//go:noinline
func leafDeep() (sum int) {
	oracle.Note()
	for i := 0; i < rounds; i++ {
		sum -= i * i
	}
	return
}

//go:noinline
func waitThen(pause time.Duration, leaf func() int) int {
	lock.Lock()
	time.Sleep(pause)
	lock.Unlock()
	return leaf() + 1
}

//go:noinline
func descend(depth int) int {
	var ballast [128]int
	if depth == 0 {
		return waitThen(time.Microsecond, leafDeep)
	}
	ballast[depth] = descend(depth - 1)
	return ballast[depth%7] + 1
}

func plain(w http.ResponseWriter, r *http.Request) {
	io.Copy(io.Discard, r.Body)
	fmt.Fprintln(w, waitThen(0, leafPlain))
}

func sleepy(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, waitThen(time.Millisecond, leafSleepy)+waitThen(time.Microsecond, leafSleepy))
}

func deep(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, descend(40))
}

type middleware struct{ next http.Handler }

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Server", "test")
	m.next.ServeHTTP(w, r)
}

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("/0", plain)
	mux.Handle("/1", &middleware{http.HandlerFunc(sleepy)})
	mux.HandleFunc("/2", deep)
	server := httptest.NewServer(mux)
	defer server.Close()

	var group sync.WaitGroup
	for client := 0; client < clients; client++ {
		group.Add(1)
		go func(first int) {
			defer group.Done()
			for i := first; i < first+requests; i++ {
				response, err := server.Client().Get(fmt.Sprint(server.URL, "/", i%3))
				if err != nil {
					panic(err)
				}
				io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
		}(client)
	}
	group.Wait()
}
