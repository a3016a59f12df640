// SPDX-License-Identifier: MIT
import java.lang.reflect.Field;
import sun.misc.Unsafe;

/** Survives some faults, which the JVM turns into exceptions, and then writes through a wild pointer. */
public class WildWrite {
    static int first(int[] numbers) {
        try {
            return numbers[0];
        } catch (NullPointerException expected) {
            return 1;
        }
    }

    public static void main(String[] arguments) throws Exception {
        int sum = 0;
        for (int i = 0; i < 20000; i++)
            sum += first(i % 100 == 0 ? null : new int[1]);
        Field unsafe = Unsafe.class.getDeclaredField("theUnsafe");
        unsafe.setAccessible(true);
        ((Unsafe) unsafe.get(null)).putAddress(8, sum);
    }
}
