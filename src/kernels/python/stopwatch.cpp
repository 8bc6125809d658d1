// Stopwatches for cursors. In Python they would cost more than a read of one element does.
//
// Users' functions run beneath these frames, and Python may unwind a daemon thread through them at
// exit. So they use the plain C API, and have no destructors or handlers.
#include "python/support.h"
// After Python.h, which it needs.
#include <structmember.h>
#include <time.h>

#include <algorithm>

namespace feedline::python {
namespace {

// A thread's CPU clock costs a system call, so shorter stretches are taken to be all computing.
constexpr double kSecondsWorthCpuClock = 250e-6;

struct Totals {
  double seconds, idle_seconds, span_seconds;
  double served_seconds, first_served, last_served;
};

struct Stopwatch {
  PyObject ob_base;
  Totals done;
  // What is under way: the threads, and since when they, any of them, and `serve` have run.
  int threads;
  double sum_of_starts, span_start, serving_start;
  long long elements;
  char is_detached;
};

struct WatchedCursor {
  PyObject ob_base;
  Stopwatch* watch;
  PyObject* cursor;
};

struct ThreadTime {
  Stopwatch* running;
  double switched, sampled, cpu_when_sampled;
};

thread_local ThreadTime thread_time;
PyTypeObject* watched_cursor_type;
PyObject *read_name, *skip_name, *pick_name, *mark_name, *close_name, *size_name;

double seconds_on(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Charges this thread's time since its last switch, and runs `next` in the place of the result.
// Both are owned references, or null. The GIL guards the stopwatches.
Stopwatch* switch_to(Stopwatch* next) {
  ThreadTime& thread = thread_time;
  const double now = seconds_on(CLOCK_MONOTONIC), stretch = now - thread.switched;
  double idle = 0;
  if (stretch > kSecondsWorthCpuClock) {
    const double cpu = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    idle = std::clamp((now - thread.sampled) - (cpu - thread.cpu_when_sampled), 0.0, stretch);
    thread.sampled = now;
    thread.cpu_when_sampled = cpu;
  }
  Stopwatch* last = thread.running;
  if (last) {
    last->done.seconds += stretch;
    last->done.idle_seconds += idle;
    last->done.span_seconds += now - std::exchange(last->span_start, now);
    last->sum_of_starts = --last->threads ? last->sum_of_starts - thread.switched : 0;
  }
  if (next) {
    if (!next->threads++) next->span_start = now;
    next->sum_of_starts += now;
  }
  thread.running = next;
  thread.switched = now;
  return last;
}

Stopwatch* start(Stopwatch* watch) {
  Py_INCREF(watch);
  Stopwatch* outer = switch_to(watch);
  if (!outer) watch->is_detached = true;
  return outer;
}

PyObject* stop(Stopwatch* outer, PyObject* result) {
  Py_XDECREF(reinterpret_cast<PyObject*>(switch_to(outer)));
  return result;
}

void count(Stopwatch* watch, PyObject* block) {
  if (block == Py_None) return;
  // Not `len`, which would run Python.
  if (PyObject* size = PyObject_GetAttr(block, size_name)) {
    watch->elements += PyLong_AsLongLong(size);
    Py_DECREF(size);
  }
}

PyObject* unless_failed(PyObject* result) {
  if (!PyErr_Occurred()) return result;
  Py_XDECREF(result);
  return nullptr;
}

PyObject* call(Stopwatch* self, PyObject* const* arguments, Py_ssize_t size) {
  if (size < 1) return PyErr_Format(PyExc_TypeError, "expected a function");
  Stopwatch* outer = start(self);
  return stop(outer, PyObject_Vectorcall(arguments[0], arguments + 1, size - 1, nullptr));
}

PyObject* call_and_count(Stopwatch* self, PyObject* const* arguments, Py_ssize_t size) {
  PyObject* block = call(self, arguments, size);
  if (block) count(self, block);
  return unless_failed(block);
}

PyObject* serve(Stopwatch* self, PyObject* function) {
  Stopwatch* outer = start(self);
  const double asked = self->serving_start = thread_time.switched;
  if (!self->done.first_served) self->done.first_served = asked;
  PyObject* result = stop(outer, PyObject_CallNoArgs(function));
  self->serving_start = 0;
  self->done.last_served = thread_time.switched;
  const double seconds = thread_time.switched - asked;
  self->done.served_seconds += seconds;
  if (outer) outer->done.seconds += seconds;
  if (outer && outer->threads == 1) outer->done.span_seconds += seconds;
  return result;
}

// With what is under way, which is taken to be waiting: only its own thread could tell.
template <double Totals::* field>
PyObject* total(PyObject* object, void*) {
  const auto* self = reinterpret_cast<Stopwatch*>(object);
  const double now = seconds_on(CLOCK_MONOTONIC);
  Totals totals = self->done;
  if (self->threads) {
    const double running = self->threads * now - self->sum_of_starts;
    totals.seconds += running;
    totals.idle_seconds += running;
    totals.span_seconds += now - self->span_start;
  }
  if (self->serving_start) {
    totals.served_seconds += now - self->serving_start;
    totals.last_served = now;
  }
  return PyFloat_FromDouble(totals.*field);
}

PyObject* charge(Stopwatch* self, PyObject* seconds) {
  self->done.seconds += PyFloat_AsDouble(seconds);
  return unless_failed(Py_NewRef(Py_None));
}

PyObject* zero(Stopwatch* self, PyObject*) {
  self->done = {};
  self->elements = 0;
  return Py_NewRef(Py_None);
}

PyObject* watch(Stopwatch* self, PyObject* cursor) {
  auto* watched = PyObject_GC_New(WatchedCursor, watched_cursor_type);
  if (!watched) return nullptr;
  watched->watch = reinterpret_cast<Stopwatch*>(Py_NewRef(self));
  watched->cursor = Py_NewRef(cursor);
  PyObject_GC_Track(watched);
  return reinterpret_cast<PyObject*>(watched);
}

PyObject* timed(WatchedCursor* self, PyObject* name, PyObject* argument) {
  Stopwatch* outer = start(self->watch);
  return stop(outer, PyObject_CallMethodOneArg(self->cursor, name, argument));
}

PyObject* read(WatchedCursor* self, PyObject* n) {
  PyObject* block = timed(self, read_name, n);
  if (block) count(self->watch, block);
  return unless_failed(block);
}

PyObject* pick(WatchedCursor* self, PyObject* positions) {
  PyObject* picked = timed(self, pick_name, positions);
  if (PyObject* block = picked ? PyTuple_GetItem(picked, 0) : nullptr) count(self->watch, block);
  return unless_failed(picked);
}

PyObject* skip(WatchedCursor* self, PyObject* n) { return timed(self, skip_name, n); }

template <PyObject** name>
PyObject* untimed(WatchedCursor* self, PyObject*) {
  return PyObject_CallMethodNoArgs(self->cursor, *name);
}

int traverse(WatchedCursor* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self->watch);
  Py_VISIT(self->cursor);
  return 0;
}

void deallocate(WatchedCursor* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  Py_DECREF(self->cursor);
  Py_DECREF(self->watch);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

PyObject* running_stopwatch(PyObject*, PyObject*) {
  Stopwatch* running = thread_time.running;
  return Py_NewRef(running ? reinterpret_cast<PyObject*>(running) : Py_None);
}

template <typename Function>
PyMethodDef method(const char* name, Function* function, int flags) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), flags, nullptr};
}

nb::object stopwatch_type() {
  static PyMethodDef methods[] = {method("call", call, METH_FASTCALL),
                                  method("call_and_count", call_and_count, METH_FASTCALL),
                                  method("serve", serve, METH_O),
                                  method("watch", watch, METH_O),
                                  method("charge", charge, METH_O),
                                  method("zero", zero, METH_NOARGS),
                                  {}};
  static PyGetSetDef totals[] = {
      {"seconds", total<&Totals::seconds>, nullptr, nullptr, nullptr},
      {"idle_seconds", total<&Totals::idle_seconds>, nullptr, nullptr, nullptr},
      {"span_seconds", total<&Totals::span_seconds>, nullptr, nullptr, nullptr},
      {"served_seconds", total<&Totals::served_seconds>, nullptr, nullptr, nullptr},
      {"first_served", total<&Totals::first_served>, nullptr, nullptr, nullptr},
      {"last_served", total<&Totals::last_served>, nullptr, nullptr, nullptr},
      {}};
  static PyMemberDef members[] = {
      {"elements", T_LONGLONG, offsetof(Stopwatch, elements), 0, nullptr},
      {"is_detached", T_BOOL, offsetof(Stopwatch, is_detached), 0, nullptr},
      {}};
  PyType_Slot slots[] = {
      {Py_tp_methods, methods}, {Py_tp_getset, totals}, {Py_tp_members, members}, {}};
  PyType_Spec spec = {"feedline._kernels.Stopwatch", sizeof(Stopwatch), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  return checked(PyType_FromSpec(&spec));
}

nb::object cursor_type() {
  static PyMethodDef methods[] = {method("read", read, METH_O),
                                  method("skip", skip, METH_O),
                                  method("pick", pick, METH_O),
                                  method("mark", untimed<&mark_name>, METH_NOARGS),
                                  method("close", untimed<&close_name>, METH_NOARGS),
                                  {}};
  PyType_Slot slots[] = {{Py_tp_methods, methods},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                         {}};
  PyType_Spec spec = {"feedline._kernels.WatchedCursor", sizeof(WatchedCursor), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  return checked(PyType_FromSpec(&spec));
}

PyObject* interned(const char* name) {
  return checked(PyUnicode_InternFromString(name)).release().ptr();
}

}  // namespace

void bind_stopwatch(nb::module_& module) {
  read_name = interned("read");
  skip_name = interned("skip");
  pick_name = interned("pick");
  mark_name = interned("mark");
  close_name = interned("close");
  size_name = interned("_size");
  watched_cursor_type = reinterpret_cast<PyTypeObject*>(cursor_type().release().ptr());
  module.attr("Stopwatch") = stopwatch_type();
  static PyMethodDef functions[] = {method("running_stopwatch", running_stopwatch, METH_NOARGS),
                                    {}};
  if (PyModule_AddFunctions(module.ptr(), functions)) throw nb::python_error();
}

}  // namespace feedline::python
