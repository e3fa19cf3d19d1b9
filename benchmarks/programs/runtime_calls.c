/* Prints the nanoseconds that one call of a runtime takes. Build with -DMPI, -DOPENCL or -fopenmp. */
#include <stdio.h>
#include <time.h>

#define TIMED(count, body) \
    do { \
        double start = now(); \
        for (int i = 0; i < count; i++) { body; } \
        printf("%f\n", (now() - start) / count); \
    } while (0)

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

#if defined MPI
#include <mpi.h>

int main(void)
{
    int mine = 1, sum;
    MPI_Init(NULL, NULL);
    TIMED(50000, MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    return MPI_Finalize();
}
#elif defined OPENCL
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

int main(void)
{
    const char *source = "kernel void nothing() {}";
    cl_platform_id platform;
    cl_device_id device;
    size_t one = 1;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "nothing", NULL);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, NULL);
    clFinish(queue);
    TIMED(20000, clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, NULL, 0, NULL, NULL));
    return clFinish(queue);
}
#else
int main(void)
{
    TIMED(50000, _Pragma("omp parallel num_threads(2)") __asm__ volatile(""));
}
#endif
