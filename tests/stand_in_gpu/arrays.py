"""Device arrays that behave as CuPy's do: they do not mix with NumPy's, and its kernels flush subnormals."""

from types import SimpleNamespace

import numpy as np

# So many bytes lie round every allocation, and no kernel may change them. This is also CUDA's alignment.
_MARGIN = 256
# A float made of these bytes is a NaN.
_NAN_BYTE = 255


def flushed(values):
    """Replace binary32 subnormals by zeros, as CuPy's own kernels do with their operands and results."""
    values = np.asarray(values)
    if values.dtype != np.float32:
        return values
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), values), values)


def _cast(values, dtype):
    if values.dtype == dtype:
        return values
    return flushed(flushed(values).astype(dtype))


def _operand(value):
    """Return an operand as one of CuPy's kernels would read it. Like CuPy, this refuses NumPy's arrays."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return flushed(value.contents) if isinstance(value, DeviceArray) else value


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes the place of `cupy.ndarray`. Its `contents` are a NumPy array that plays the device's memory."""

    def __init__(self, contents):
        self.contents = contents
        self.device = SimpleNamespace(id=0)
        for name in ("shape", "strides", "dtype", "size", "ndim", "itemsize", "nbytes"):
            setattr(self, name, getattr(contents, name))
        self.data = SimpleNamespace(ptr=contents.ctypes.data)
        self.flags = SimpleNamespace(
            c_contiguous=contents.flags.c_contiguous, f_contiguous=contents.flags.f_contiguous
        )

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *operands, out=None):
        result = flushed(ufunc(*map(_operand, operands)))
        if out is None:
            return DeviceArray(result)
        out[0].contents[...] = _cast(result, out[0].dtype)
        return out[0]

    def __len__(self):
        return len(self.contents)

    def __getitem__(self, key):
        if isinstance(key, DeviceArray):
            return DeviceArray(self.contents[key.contents])
        # The ellipsis makes one element an array of no axes, as in CuPy.
        return DeviceArray(self.contents[(*key, ...) if isinstance(key, tuple) else (key, ...)])

    def __setitem__(self, key, value):
        if isinstance(value, DeviceArray):
            value = _cast(value.contents, self.dtype)
        elif np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        self.contents[key] = value

    def __format__(self, spec):
        return format(self.contents, spec)

    @property
    def T(self):
        return DeviceArray(self.contents.T)

    @property
    def real(self):
        return DeviceArray(self.contents.real)

    @real.setter
    def real(self, values):
        self.real[...] = values

    @property
    def imag(self):
        return DeviceArray(self.contents.imag)

    @imag.setter
    def imag(self, values):
        self.imag[...] = values

    def view(self, dtype):
        return DeviceArray(self.contents.view(dtype))

    def reshape(self, *shape):
        return DeviceArray(self.contents.reshape(*shape))

    def ravel(self):
        return self.reshape(-1)

    def astype(self, dtype, copy=True):
        result = _cast(self.contents, np.dtype(dtype))
        return DeviceArray(result.copy() if copy else result)

    def copy(self):
        return self.astype(self.dtype)

    def get(self):
        return self.contents.copy()

    def all(self):
        return self.contents.all()

    def item(self):
        return self.contents.item()

    def tolist(self):
        return self.contents.tolist()


class Memory:
    """CuPy's functions that make and move arrays. New memory is full of NaNs."""

    def __init__(self):
        self.has_headers = True

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        whole = np.full(size + 3 * _MARGIN, _NAN_BYTE, np.uint8)
        start = _MARGIN + -whole.ctypes.data % _MARGIN
        # Views of a memoryview have it as their base, so the margins can be found again.
        inner = np.frombuffer(memoryview(whole), np.uint8, size, start)
        return DeviceArray(inner.view(dtype).reshape(shape))

    def margins_are_intact(self, array):
        """Tell whether the bytes round an array are unchanged. One that NumPy made along the way has none."""
        inner = array.contents.base
        if not isinstance(getattr(inner, "base", None), memoryview):
            return True
        whole = inner.base.obj
        start = inner.ctypes.data - whole.ctypes.data
        return (whole[:start] == _NAN_BYTE).all() and (whole[start + inner.size :] == _NAN_BYTE).all()

    def full(self, shape, value, dtype):
        if not self.has_headers:
            raise RuntimeError("Failed to find CUDA headers. Please install CUDA toolkit headers")
        return self.array(np.full(shape, getattr(value, "contents", value), dtype))

    def zeros(self, shape, dtype):
        return self.array(np.zeros(shape, dtype))

    def ones(self, shape, dtype):
        return self.full(shape, 1, dtype)

    def array(self, values, dtype=None, order="C"):
        """Copy values into a new device array. Those from the host are converted there, so nothing is flushed."""
        if isinstance(values, DeviceArray):
            values = _cast(values.contents, np.dtype(dtype or values.dtype))
        values = np.asarray(values, dtype)
        result = self.empty(values.shape, values.dtype)
        result.contents[...] = values
        return result

    def asarray(self, values, dtype=None):
        if hasattr(values, "__cuda_array_interface__"):
            holder = SimpleNamespace(__array_interface__=values.__cuda_array_interface__, owner=values)
            values = DeviceArray(np.asarray(holder))
        if isinstance(values, DeviceArray) and dtype in (None, values.dtype):
            return values
        return self.array(values, dtype)

    def ascontiguousarray(self, array, dtype=None):
        if not isinstance(array, DeviceArray):
            raise TypeError("Argument 'a' has incorrect type (expected cupy._core.core._ndarray_base)")
        if not array.flags.c_contiguous or dtype not in (None, array.dtype):
            array = self.array(array, dtype)
        return array if array.ndim else array.reshape(1)

    def asnumpy(self, array):
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def broadcast_to(self, array, shape):
        return DeviceArray(np.broadcast_to(array.contents, shape))

    def as_strided(self, array, shape, strides):
        return DeviceArray(np.lib.stride_tricks.as_strided(array.contents, shape, strides))

    def shares_memory(self, a, b):
        raise AssertionError("CuPy would sort the addresses of all elements, and wait for the device")

    def may_share_memory(self, a, b):
        """CuPy compares bounds only within one allocation, and takes each imported array for its own."""
        return a.contents.base is b.contents.base and np.may_share_memory(a.contents, b.contents)
